package release

import (
	"slices"
	"strings"
	"testing"
)

// dependencies returns the other modules that packages link.
func dependencies(t *testing.T, packages ...string) []string {
	const format = "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}"
	modules := strings.Fields(run(t, root, nil, "go", append([]string{"list", "-deps", "-f", format}, packages...)...))
	slices.Sort(modules)
	return slices.Compact(modules)
}

func TestCoreImportsOnlyTheStandardLibrary(t *testing.T) {
	t.Parallel()
	if others := dependencies(t, ".", "./driver", "./backends/memory", "./backends/kubernetes"); len(others) > 0 {
		t.Errorf("the core links %v", others)
	}
}

func TestBackendLinksOnlyItsOwnClient(t *testing.T) {
	t.Parallel()
	clients := map[string]string{
		"./backends/zookeeper": "github.com/go-zookeeper/",
		"./backends/etcd":      "go.etcd.io/",
		"./backends/consul":    "github.com/hashicorp/",
		"./backends/postgres":  "github.com/jackc/",
	}
	for _, pkg := range []string{"./backends/zookeeper", "./backends/etcd", "./backends/consul", "./backends/postgres", "./otelcoord"} {
		linked := dependencies(t, pkg)
		for owner, client := range clients {
			links := slices.ContainsFunc(linked, func(m string) bool { return strings.HasPrefix(m, client) })
			if links != (owner == pkg) {
				t.Errorf("%s links %s...: %v", pkg, client, links)
			}
		}
	}
}

// A backend stays below the boundary: it never reaches the core, the port, a move or the rules.
// The memory backend is the exception, because it also opens sessions.
func TestBackendsImportOnlyTheKitAndLeaves(t *testing.T) {
	t.Parallel()
	const internal = module + "/internal/"
	allowed := []string{"kit", "address", "driverr", "hedge", "names", "shipped", "wait"}
	for _, backend := range []string{"zookeeper", "etcd", "consul", "postgres", "kubernetes"} {
		for dep := range strings.FieldsSeq(run(t, root, nil, "go", "list", "-deps", "./backends/"+backend)) {
			pkg, ok := strings.CutPrefix(dep, internal)
			if ok && !slices.ContainsFunc(allowed, func(folder string) bool { return within(folder, pkg) }) {
				t.Errorf("%s depends on %s", backend, dep)
			}
		}
	}
}

// Only tests and benchmarks may use the rigs.
func TestProductImportsNoRig(t *testing.T) {
	t.Parallel()
	const rigs = module + "/rig"
	allowed := []string{rigs, module + "/integration", module + "/bench"}
	for line := range strings.Lines(run(t, root, nil, "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")) {
		fields := strings.Fields(line)
		pkg, deps := fields[0], fields[1:]
		if slices.ContainsFunc(allowed, func(folder string) bool { return within(folder, pkg) }) {
			continue
		}
		for _, dep := range deps {
			if within(rigs, dep) {
				t.Errorf("%s depends on %s", pkg, dep)
			}
		}
	}
}

func within(folder, pkg string) bool { return strings.HasPrefix(pkg+"/", folder+"/") }
