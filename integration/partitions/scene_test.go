//go:build unix

package partitions

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A scene has the workers a and b, which nothing strikes, and a victim.
type scene struct {
	*fixture.Fixture
	journal string
	struck  []record // the calls of Own that a signal has kept from returning in time
}

const victim = "victim"

func newScene(t *testing.T, server *testserver.Server) *scene {
	s := &scene{Fixture: fixture.New(t, server, 2*time.Minute), journal: filepath.Join(t.TempDir(), "journal")}
	s.Must(os.WriteFile(s.journal, nil, 0o600))
	s.Must(fixture.ErrOf(s.Open().Nodes().Create(s.Ctx, nodePath, nil)))
	s.start("a", long, 0)
	s.start("b", long, 0)
	s.awaitShared("a", "b")
	return s
}

// start starts a process that is killed when the test ends.
func (s *scene) start(id, timeout string, grace time.Duration) *exec.Cmd {
	self, err := os.Executable()
	s.Must(err)
	text, err := json.Marshal(job{s.URL("session_timeout=" + timeout), id, s.journal, grace})
	s.Must(err)
	cmd := exec.CommandContext(s.Ctx, self)
	cmd.Env = append(testserver.CleanEnv(), jobVariable+"="+string(text))
	cmd.Stderr = s.Output()
	s.Must(cmd.Start())
	s.Cleanup(func() { _ = cmd.Wait() }) // It ends by a signal, or has been waited for.
	return cmd
}

func (s *scene) records() (all []record) {
	data, err := os.ReadFile(s.journal)
	s.Must(err)
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		var r record
		s.Must(json.Unmarshal(line, &r))
		all = append(all, r)
	}
	return all
}

// A state has the call of Own that is running for each partition, or else the zero value.
type state [count]record

// replay checks the journal, and returns where it leads.
func (s *scene) replay() (running state) {
	all := s.records()
	var tokens [count]uint64
	for i, r := range all {
		last := running[r.Partition]
		switch {
		case r.Ending != "":
			if r.Token == last.Token {
				running[r.Partition] = record{}
			}
			continue
		case r.Token <= tokens[r.Partition]:
			s.Fatalf("the token has not risen at the end of %v", all[:i+1])
		case last != record{} && !slices.Contains(s.struck, last):
			s.Fatalf("a partition has two owners at the end of %v", all[:i+1])
		}
		running[r.Partition], tokens[r.Partition] = r, r.Token
	}
	return running
}

func (st state) of(id string) []record {
	return slices.DeleteFunc(st[:], func(r record) bool { return r.ID != id })
}

// awaitShared waits until these workers have equal shares of all partitions.
func (s *scene) awaitShared(ids ...string) (now state) {
	s.Helper()
	s.Eventually("equal shares", func() bool {
		now = s.replay()
		return !slices.ContainsFunc(ids, func(id string) bool { return len(now.of(id)) != count/len(ids) }) &&
			!slices.ContainsFunc(now[:], func(r record) bool { return slices.Contains(s.struck, r) })
	})
	return now
}

// requireUndisturbed requires that the calls of a and b in one state still run in a later one.
func (s *scene) requireUndisturbed(before, after state) {
	s.Helper()
	for n, r := range before {
		if r.ID != victim && after[n] != r {
			s.Fatalf("%v was stopped; the journal is %v", r, s.records())
		}
	}
}

// requireEndings waits for calls of Own to end, and requires what came of their last writes.
func (s *scene) requireEndings(calls []record, want string) {
	s.Helper()
	for _, call := range calls {
		var ending string
		s.Eventually("Own to return", func() bool {
			for _, r := range s.records() {
				if r.Partition == call.Partition && r.Token == call.Token {
					ending = r.Ending
				}
			}
			return ending != ""
		})
		if ending != want {
			s.Fatalf("the last write of %v came to %q, want %q", call, ending, want)
		}
	}
}
