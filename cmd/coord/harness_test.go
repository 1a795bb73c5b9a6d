//go:build unix

package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/testserver"
)

// patience bounds every wait.
const patience = time.Minute

// inMemory suits the cases that involve one process and no server.
const inMemory = "mem://test"

// binary is the built command.
var binary string

func TestMain(m *testing.M) {
	for _, sig := range endingSignals {
		if signal.Ignored(sig) { // As under nohup. The tests' processes must not inherit that.
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	code, err := buildAndTest(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(code)
}

func buildAndTest(m *testing.M) (int, error) {
	// Each process gets a Unix session, and Linux shares the cores out by session.
	// Many at once would starve the leases of any package that runs beside this one.
	flag.Parse()
	if err := flag.Set("test.parallel", "4"); err != nil {
		return 1, err
	}
	dir, err := os.MkdirTemp("", "coord-command")
	if err != nil {
		return 1, err
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "coord")
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	if out, err := exec.Command("go", "build", fmt.Sprint("-race=", race), "-ldflags=-s", "-o", binary).CombinedOutput(); err != nil {
		return 1, fmt.Errorf("%w\n%s", err, out)
	}
	return testserver.Main(m), nil
}

// A site is a namespace of its own on a server.
type site struct {
	*testing.T
	server    *testserver.Server
	namespace string
	url       string
}

func newSite(t *testing.T, kind testserver.Kind) site {
	server, namespace := testserver.Shared(t, kind), testserver.Namespace()
	return site{t, server, namespace, server.URL(namespace)}
}

func onEachServer(t *testing.T, test func(s site)) {
	t.Parallel()
	for _, kind := range testserver.Kinds() {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			test(newSite(t, kind))
		})
	}
}

func (s site) start(args ...string) *process { return start(s.T, s.url, args...) }

// open returns a session in the test's own process, and a context that bounds its calls.
func (s site) open() (context.Context, coord.Session) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	s.Cleanup(cancel)
	session, err := coord.Open(ctx, s.url)
	check(s.T, err)
	s.Cleanup(func() { session.Close() })
	return ctx, session
}

// lock takes a lock on a session of its own.
func (s site) lock(path, id string) coord.Hold {
	s.Helper()
	ctx, session := s.open()
	hold, err := session.Mutex(path, coord.WithID(id)).Lock(ctx)
	check(s.T, err)
	return hold
}

// awaitLine waits until the server has n entries at a path.
func (s site) awaitLine(path string, n int) {
	s.Helper()
	eventually(s.T, func() error {
		entries, err := s.server.Entries(s.Context(), s.namespace, path)
		if err == nil && len(entries) != n {
			err = fmt.Errorf("%s has %d entries, want %d", path, len(entries), n)
		}
		return err
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := condition(); err != nil; err = condition() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// A transcript collects a process's output.
type transcript struct {
	t    *testing.T
	mu   sync.Mutex
	text []byte
	seen int
}

func (o *transcript) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text = append(o.text, p...)
	return len(p), nil
}

func (o *transcript) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.text)
}

// has checks for the text in the output that await has not yet passed.
func (o *transcript) has(text string) error {
	if !strings.Contains(o.String()[o.seen:], text) {
		return fmt.Errorf("no new %q in %q", text, o)
	}
	return nil
}

// await waits for the text, and returns the new output before it.
func (o *transcript) await(text string) string {
	o.t.Helper()
	eventually(o.t, func() error { return o.has(text) })
	before, _, _ := strings.Cut(o.String()[o.seen:], text)
	o.seen += len(before) + len(text)
	return before
}

// number returns the next line, which must be a number.
func (o *transcript) number() (n uint64) {
	o.t.Helper()
	_, err := fmt.Sscan(o.await("\n"), &n)
	check(o.t, err)
	return n
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr *transcript
	ended          chan struct{} // once no descendant has its output open, either
}

func environment(url string) []string {
	return append(testserver.CleanEnv(), urlVariable+"="+url, "GORACE=atexit_sleep_ms=0 halt_on_error=1",
		"PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"))
}

func start(t *testing.T, url string, args ...string) *process {
	t.Helper()
	return startProgram(t, url, binary, args...)
}

func startProgram(t *testing.T, url, program string, args ...string) *process {
	t.Helper()
	p := &process{t: t, cmd: exec.Command(program, args...), stdout: &transcript{t: t}, stderr: &transcript{t: t}, ended: make(chan struct{})}
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = environment(url), p.stdout, p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the developer's terminal
	var err error
	p.stdin, err = p.cmd.StdinPipe()
	check(t, err)
	check(t, p.cmd.Start())
	go func() {
		defer close(p.ended)
		_ = p.cmd.Wait()
	}()
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		if t.Failed() {
			t.Logf("%q\nstdout: %.500q\nstderr: %s", args, p.stdout, p.stderr)
		}
	})
	return p
}

// finish gives the process its input, and closes that.
func (p *process) finish(input string) *process {
	_, _ = io.WriteString(p.stdin, input) // It may refuse to read it all.
	p.stdin.Close()
	return p
}

func (p *process) signal(sig syscall.Signal) *process {
	p.t.Helper()
	check(p.t, p.cmd.Process.Signal(sig))
	return p
}

// wantExit waits for the end, and checks the code as a shell would give it.
func (p *process) wantExit(want int) *process {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.t.Fatalf("%q, or something that it started, is still running", p.cmd.Args)
	}
	got := p.cmd.ProcessState.ExitCode()
	if status := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		got = 128 + int(status.Signal())
	}
	if got != want {
		p.t.Fatalf("%q ended with %d, want %d", p.cmd.Args, got, want)
	}
	return p
}

func (p *process) wantOutput(want string) *process {
	p.t.Helper()
	if got := p.stdout.String(); got != want {
		p.t.Fatalf("%q printed %q, want %q", p.cmd.Args, got, want)
	}
	return p
}

// wantMatch checks all the output against a regular expression.
func (p *process) wantMatch(pattern string) *process {
	p.t.Helper()
	if got := p.stdout.String(); !regexp.MustCompile("^" + pattern + "$").MatchString(got) {
		p.t.Fatalf("%q printed %q, want a match of %q", p.cmd.Args, got, pattern)
	}
	return p
}

func (p *process) wantMessage(want string) *process {
	p.t.Helper()
	if got := p.stderr.String(); !strings.Contains(got, want) {
		p.t.Fatalf("%q said %q, want %q", p.cmd.Args, got, want)
	}
	return p
}
