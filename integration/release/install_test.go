package release

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestModuleHasNoReplace(t *testing.T) {
	t.Parallel()
	var mod struct{ Replace, Exclude []json.RawMessage }
	check(t, json.Unmarshal([]byte(run(t, root, nil, "go", "mod", "edit", "-json")), &mod))
	if len(mod.Replace)+len(mod.Exclude) > 0 {
		t.Errorf("go install refuses a go.mod with these: %s %s", mod.Replace, mod.Exclude)
	}
}

func TestGetAndInstallFromGit(t *testing.T) {
	t.Parallel()
	const version = "v0.999.0"
	repository, program, bin := snapshot(t, version), t.TempDir(), t.TempDir()

	// This module comes from the snapshot, and the rest from the developer's module
	// cache, which serves as a proxy and so is not written to.
	run(t, root, nil, "go", "mod", "download")
	downloads := filepath.Join(run(t, root, nil, "go", "env", "GOMODCACHE"), "cache", "download")
	env := []string{
		"GOMODCACHE=" + t.TempDir(), "GOBIN=" + bin, "GOWORK=off",
		"GOPROXY=" + fileURL(downloads), "GONOPROXY=" + module, "GOSUMDB=off",
		"GOFLAGS=-modcacherw -trimpath -ldflags=-s", // Without paths, the build cache serves the next run.
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url." + fileURL(repository) + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}

	check(t, os.WriteFile(filepath.Join(program, "main.go"), []byte(read(t, "examples/lock/main.go")), 0o644))
	run(t, program, env, "go", "mod", "init", "example.com/billing")
	run(t, program, env, "go", "get", module+"@"+version)
	run(t, program, env, "go", "get", ".")
	if out := run(t, program, env, "go", "run", ".", "mem://test"); !strings.Contains(out, "billing under the lock") {
		t.Errorf("the program printed %q", out)
	}

	run(t, bin, env, "go", "install", module+"/cmd/coord@"+version)
	coord := filepath.Join(bin, "coord")
	if out := run(t, bin, nil, coord, "lock", "--url", "mem://test", "/job", "--", coord, "version"); out != "coord "+version {
		t.Errorf("the command printed %q, want its version", out)
	}
}

// snapshot commits and tags the working tree in a new repository.
func snapshot(t *testing.T, tag string) string {
	repository := t.TempDir()
	tree, err := filepath.Abs(root)
	check(t, err)
	env := []string{"GIT_DIR=" + repository, "GIT_WORK_TREE=" + tree, "GIT_INDEX_FILE=" + filepath.Join(repository, "index"), "GIT_CONFIG_GLOBAL=" + os.DevNull}
	run(t, tree, env, "git", "init")
	run(t, tree, env, "git", "add", "--all")
	run(t, tree, env, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", "Snapshot")
	run(t, tree, env, "git", "tag", tag)
	return repository
}

func fileURL(path string) string {
	return "file:///" + strings.TrimPrefix(filepath.ToSlash(path), "/")
}
