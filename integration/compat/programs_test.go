package compat

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/coord/coord/rig/testserver"
)

// A program is ./peer or the command, built from one version. Its name is "old" or "new".
type program struct{ name, file string }

// peers returns ./peer as built against a release and against the working tree.
func peers(t *testing.T, commit string) (old, current program) {
	return program{"old", buildPeer(t, "peer-"+commit[:7], export(t, commit), releases[:releaseIndex(commit)+1])},
		program{"new", buildPeer(t, "peer", root, releases)}
}

// commands returns the command of a release and that of the working tree.
func commands(t *testing.T, commit string) (old, current program) {
	return program{"old", build(t, "coord-"+commit[:7], export(t, commit), "./cmd/coord")},
		program{"new", build(t, "coord", root, "./cmd/coord")}
}

func buildPeer(t *testing.T, name, dir string, known []release) string {
	// Named as files, they import the library of whichever module go runs in.
	var files []string
	for _, r := range known {
		for _, file := range r.peerFiles {
			file, err := filepath.Abs(filepath.Join("peer", file))
			must(t, err)
			files = append(files, file)
		}
	}
	requireLibrary(t, dir)
	return build(t, name, dir, files...)
}

// requireLibrary keeps the tests from comparing a version with itself.
func requireLibrary(t *testing.T, dir string) {
	found := strings.TrimSpace(string(run(t, dir, "go", "list", "-m", "-f", "{{.Dir}}", module)))
	got, err := os.Stat(found)
	must(t, err)
	want, err := os.Stat(dir)
	if must(t, err); !os.SameFile(got, want) {
		t.Fatalf("a build in %s would take the library from %s", dir, found)
	}
}

var built = struct {
	sync.Mutex
	names map[string]bool
}{names: map[string]bool{}}

// build returns a program built in the module at dir, once for each name. It stays in
// bin/compat, so that the next run need not link it if nothing has changed.
func build(t *testing.T, name, dir string, sources ...string) string {
	file, err := filepath.Abs(filepath.Join(root, "bin", "compat", name+".exe"))
	must(t, err)
	built.Lock()
	defer built.Unlock()
	if !built.names[name] {
		// With -trimpath, versions share the compiled packages in which they do not differ.
		run(t, dir, "go", append([]string{"build", "-trimpath", "-buildvcs=false", "-o", file}, sources...)...)
		built.names[name] = true
	}
	return file
}

// An outcome is how a run of the command has ended.
type outcome struct {
	code           int
	stdout, stderr string
}

// try runs the command on a URL, with a text as its input.
func (p program) try(t *testing.T, url, input string, args ...string) outcome {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, p.file, args...)
	cmd.Env = append(testserver.CleanEnv(), "COORD_URL="+url)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || !exit.Exited()) {
		t.Fatalf("the %s command %q: %v\n%s", p.name, args, err, &stderr)
	}
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// run is try for a command that must succeed. It returns the output.
func (p program) run(t *testing.T, url, input string, args ...string) string {
	t.Helper()
	o := p.try(t, url, input, args...)
	if o.code != 0 {
		t.Fatalf("the %s command %q exited with %d:\n%s", p.name, args, o.code, o.stderr)
	}
	return o.stdout
}
