package compat

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coord/coord/rig/fixture"
)

// The releases are the commits that the working tree must stay compatible with.
const (
	firstRelease = "2d1fb7ab6ed654d0262a56a409f5b0250f37d525"
	// It added PostgreSQL, Kubernetes, partitions, schedules, discovery, exports and moves.
	secondRelease = "cfc73437fdf26bbaa25ab941090ee290e59fcb6c"
)

// releases has the oldest first, each with the files of ./peer that need its API.
var releases = []release{
	{firstRelease, []string{"main.go", "verbs.go"}},
	{secondRelease, []string{"fleets.go"}},
}

type release struct {
	commit    string
	peerFiles []string
}

const (
	module = "github.com/coord/coord"
	root   = "../.."
)

func TestMain(m *testing.M) { fixture.Main(m) }

func optIn(t *testing.T) {
	if os.Getenv("COORD_COMPAT") == "" {
		t.Skip("set COORD_COMPAT=1 to run it")
	}
}

func releaseIndex(commit string) int {
	return slices.IndexFunc(releases, func(r release) bool { return r.commit == commit })
}

// since runs a parallel subtest for a release, and for each later release.
func since(t *testing.T, first string, test func(t *testing.T, commit string)) {
	optIn(t)
	t.Parallel()
	for _, r := range releases[releaseIndex(first):] {
		t.Run(r.commit[:7], func(t *testing.T) {
			t.Parallel()
			test(t, r.commit)
		})
	}
}

// export returns a directory with a commit's files. It is kept, since Go's build
// cache goes by path, and outside the working tree, where the linters would find it.
func export(t *testing.T, commit string) string {
	cache := os.Getenv("COORD_CACHE")
	if cache == "" {
		user, err := os.UserCacheDir()
		must(t, err)
		cache = filepath.Join(user, "coord-test")
	}
	dir := filepath.Join(cache, "release-"+commit)
	if _, err := os.Stat(dir); err == nil {
		return dir
	}

	// The name is given last, so that no run finds half an export.
	must(t, os.MkdirAll(cache, 0o755))
	partial, err := os.MkdirTemp(cache, "partial-")
	must(t, err)
	defer os.RemoveAll(partial)
	unpack(t, archive(t, commit), partial)
	if err := os.Rename(partial, dir); !errors.Is(err, os.ErrExist) { // Another run may have been first.
		must(t, err)
	}
	return dir
}

func archive(t *testing.T, commit string) *tar.Reader {
	if _, err := try(t, root, "git", "cat-file", "-e", commit+"^{commit}"); err != nil {
		if _, err := try(t, root, "git", "fetch", "--no-tags", "origin", commit); err != nil {
			t.Fatalf("The released commit %[1]s is not here, and origin did not give it.\n"+
				"Use a full clone, or run: git fetch <a remote that has it> %[1]s\n%[2]v", commit, err)
		}
	}
	return tar.NewReader(bytes.NewReader(run(t, root, "git", "archive", "--format=tar", commit)))
}

func unpack(t *testing.T, files *tar.Reader, dir string) {
	for {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		if must(t, err); header.Typeflag == tar.TypeReg {
			data, err := io.ReadAll(files)
			must(t, err)
			write(t, filepath.Join(dir, header.Name), data)
		}
	}
}

func write(t *testing.T, file string, data []byte) {
	must(t, os.MkdirAll(filepath.Dir(file), 0o755))
	must(t, os.WriteFile(file, data, 0o644))
}

// try returns a command's output.
func try(t *testing.T, dir, name string, args ...string) ([]byte, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	// A workspace could put the working tree in a release's place.
	cmd.Env = append(cmd.Environ(), "GOWORK=off", "GIT_TERMINAL_PROMPT=0")
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return out, nil
}

// run is try for a command that must succeed.
func run(t *testing.T, dir, name string, args ...string) []byte {
	t.Helper()
	out, err := try(t, dir, name, args...)
	must(t, err)
	return out
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
