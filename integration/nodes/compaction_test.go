package nodes

import (
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// The changes that the watcher misses are gone from etcd's history when it is back.
func TestWatchesOutlastCompaction(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, []testserver.Kind{testserver.Etcd}, newScene, func(s *scene) {
		proxy := fixture.Proxy(s, s.Server.Addr())
		operator, err := s.Server.EtcdClient()
		s.Must(err)
		defer operator.Close()
		compact := func() {
			latest, err := operator.Put(s.Ctx, s.key("/elsewhere"), "")
			s.Must(err)
			s.Must(fixture.ErrOf(operator.Compact(s.Ctx, latest.Header.Revision, clientv3.WithCompactPhysical())))
		}

		s.Must(fixture.ErrOf(s.Create(s.Ctx, "/n/old", nil, coord.CreateParents)))
		watcher := s.OpenAt([]string{proxy.Addr()})
		await := s.watch(watcher.Nodes(), "/n")
		cached, err := cache.Open(s.Ctx, watcher, "/n")
		s.Must(err)
		defer cached.Close()
		await("=", "[old]")
		compact()
		s.put("first", "/n", "/n/new")
		await("=first", "[new old]")

		proxy.Refuse()
		s.Must(s.Delete(s.Ctx, "/n/old"))
		s.put("second", "/n")
		compact()
		proxy.Heal()
		await("=second", "[new]")
		s.Must(awaitLevel(s.Ctx, cached, s.Nodes, "/n"))

		s.Must(s.DeleteTree(s.Ctx, "/n"))
		await(coord.ErrNoNode.Error(), coord.ErrNoNode.Error())
	})
}
