package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/coord/coord/rig/testserver"
)

// A backend is a kind of server, and the parameters of its sessions.
type backend struct {
	name   string
	kind   testserver.Kind
	since  string // the first release that has it
	params []string
}

var (
	onZooKeeper    = backend{"zookeeper", testserver.ZooKeeper, firstRelease, nil}
	onEtcd         = backend{"etcd", testserver.Etcd, firstRelease, nil}
	onConsul       = backend{"consul", testserver.Consul, firstRelease, nil}
	onConsulNative = backend{"consul-native", testserver.Consul, firstRelease, []string{"native_locks=true"}}
	onPostgres     = backend{"postgres", testserver.Postgres, secondRelease, nil}
	onKubernetes   = backend{"kubernetes", testserver.Kubernetes, secondRelease, nil}

	onKubernetesNative = backend{"kubernetes-native", testserver.Kubernetes, secondRelease, []string{"native_locks=true"}}
)

// everyBackend has those that take any lock at any path.
var everyBackend = []backend{onZooKeeper, onEtcd, onConsul, onConsulNative, onPostgres, onKubernetes}

// backendsOf leaves out the backends that came after a release.
func backendsOf(commit string, all []backend) []backend {
	return slices.DeleteFunc(slices.Clone(all), func(b backend) bool { return releaseIndex(b.since) > releaseIndex(commit) })
}

// newURL returns the URL of a new namespace on the package's server. On PostgreSQL the
// database is new too, so the first process to open the URL installs its own schema.
func (b backend) newURL(t *testing.T) string {
	server, namespace := testserver.Shared(t, b.kind), testserver.Namespace()
	path, params := b.kind.Root()+namespace, append([]string{sessionTimeout}, b.params...)
	switch b.name {
	case onPostgres.name:
		return strings.Replace(server.URL(namespace, params...), path, "/"+newDatabase(t, server)+namespace, 1)
	case onKubernetesNative.name: // Its URL can have only a Kubernetes namespace.
		token, err := server.KubernetesAccount(t.Context(), namespace[1:], "peer", testserver.LeastVerbs()...)
		must(t, err)
		return strings.Replace(server.URL(namespace, append(params, "token="+token)...), path, namespace, 1)
	}
	return server.URL(namespace, params...)
}

// newDatabase returns the name of an empty database, in which the sessions' role may make a schema.
func newDatabase(t *testing.T, server *testserver.Server) string {
	name := strings.TrimPrefix(testserver.Namespace(), "/")
	must(t, server.SQL(t.Context(), testserver.Account, "CREATE DATABASE "+name))
	must(t, server.SQL(t.Context(), testserver.Account, fmt.Sprintf("GRANT CREATE ON DATABASE %s TO %s", name, testserver.Account)))
	return name
}

// A scenario is a story of two peers that share a new namespace. The peer a opens it first.
type scenario func(t *testing.T, a, b *peer)

type scenarios map[string]scenario

// run tries each scenario with each release from first on, on those of the backends that the release has.
func (s scenarios) run(t *testing.T, first string, backends ...backend) {
	since(t, first, func(t *testing.T, commit string) {
		old, current := peers(t, commit)
		for _, on := range backendsOf(commit, backends) {
			for name, story := range s {
				bothWays(t, on.name+"/"+name, old, current, func(t *testing.T, a, b program) {
					url := on.newURL(t)
					story(t, startPeer(t, a, url), startPeer(t, b, url))
				})
			}
		}
	})
}

// runOneWay is for a promise that only today's code makes. The release is always a.
func (s scenario) runOneWay(t *testing.T, first string, backends ...backend) {
	since(t, first, func(t *testing.T, commit string) {
		old, current := peers(t, commit)
		for _, on := range backendsOf(commit, backends) {
			t.Run(on.name, func(t *testing.T) {
				t.Parallel()
				url := on.newURL(t)
				s(t, startPeer(t, old, url), startPeer(t, current, url))
			})
		}
	})
}

// bothWays runs two parallel subtests, with the release as a and as b.
func bothWays(t *testing.T, name string, old, current program, test func(t *testing.T, a, b program)) {
	for _, pair := range [][2]program{{old, current}, {current, old}} {
		t.Run(fmt.Sprintf("%s/%s-%s", name, pair[0].name, pair[1].name), func(t *testing.T) {
			t.Parallel()
			test(t, pair[0], pair[1])
		})
	}
}
