package nodes

import (
	"fmt"
	"slices"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// These tests check rows of the table in docs/nodes.md.

var withPostgres = append(testserver.Kinds(), testserver.Postgres)

// wantOn wants of PostgreSQL what it wants of etcd.
func (s *scene) wantOn(got, zooKeeper, etcd, consul string) {
	s.Helper()
	s.want(got, map[testserver.Kind]string{
		testserver.ZooKeeper: zooKeeper, testserver.Etcd: etcd, testserver.Postgres: etcd, testserver.Consul: consul,
	}[s.Server.Kind()])
}

func TestDifferencesAtALockedPath(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, withPostgres, newScene, func(s *scene) {
		session := s.Open()
		s.Must(fixture.ErrOf(s.Create(s.Ctx, "/node", nil)))
		for _, path := range []string{"/node", "/no node"} {
			s.Must(fixture.ErrOf(session.Mutex(path).Lock(s.Ctx)))
		}
		s.wantOn(outcome(s.Exists(s.Ctx, "/no node")), "true", "false", "false")
		s.wantOn(outcome(s.Create(s.Ctx, "/node/", nil, coord.Sequential)), "/node/0000000001", "/node/0000000000", "/node/0000000000")
		s.wantOn(outcome("deleted", s.DeleteTree(s.Ctx, "/node")), coord.ErrNotEmpty.Error(), "deleted", "deleted")

		s.Must(fixture.ErrOf(s.Create(s.Ctx, "/ephemeral", nil, coord.Ephemeral)))
		s.wantOn(outcome("locked", fixture.ErrOf(session.Mutex("/ephemeral").Lock(s.Ctx))), coord.ErrEphemeralParent.Error(), "locked", "locked")
	})
}

func TestDifferencesAtATakenNumber(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, withPostgres, newScene, func(s *scene) {
		s.Must(fixture.ErrOf(s.Create(s.Ctx, "/a/0000000001", nil, coord.CreateParents)))
		s.wantOn(outcome(s.Create(s.Ctx, "/a/", nil, coord.Sequential)), coord.ErrExists.Error(), "/a/0000000002", "/a/0000000002")
	})
}

func TestDifferencesInSequences(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		s.Must(fixture.ErrOf(s.Create(s.Ctx, "/b", nil)))
		s.put("", "/b/theirs")
		s.wantOn(outcome(s.Create(s.Ctx, "/b/", nil, coord.Sequential)), "/b/0000000001", "/b/0000000000", "/b/0000000000")
	})
}

func TestDifferencesAfterAnOperatorsWrite(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, flatStores, newScene, func(s *scene) {
		s.Must(fixture.ErrOf(s.Create(s.Ctx, "/n", nil, coord.Ephemeral)))
		s.put("theirs", "/n")
		node, err := s.Get(s.Ctx, "/n")
		s.wantOn(outcome(fmt.Sprintf("ephemeral=%v jumped=%v", node.Ephemeral, node.Version > 1), err),
			"", "ephemeral=false jumped=false", "ephemeral=true jumped=true")
	})
}

func TestDifferencesBetweenNestedNamespaces(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, withPostgres, newScene, func(s *scene) {
		inner, err := coord.Open(s.Ctx, s.Server.URL(s.Namespace+"/outer/inner"))
		s.Must(err)
		defer inner.Close()
		s.Must(fixture.ErrOf(s.Create(s.Ctx, "/outer/inner", nil, coord.CreateParents)))
		s.Must(fixture.ErrOf(inner.Nodes().Create(s.Ctx, "/n", []byte("shared"))))
		s.wantData("/outer/inner/n", "shared")
		next, deletion := "/outer/inner/0000000001", "deleted"
		if slices.Contains(flatStores, s.Server.Kind()) {
			next, deletion = "/outer/inner/0000000000", coord.ErrNotEmpty.Error()
		}
		s.want(outcome(s.Create(s.Ctx, "/outer/inner/", nil, coord.Sequential)), next)
		s.want(outcome("deleted", s.DeleteTree(s.Ctx, "/outer")), deletion)
	})
}
