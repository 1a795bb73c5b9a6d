package etcd

import (
	"errors"
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// The changes that the watcher misses are gone from etcd's history when it is back.
func TestWatchesOutlastCompaction(t *testing.T) {
	t.Parallel()
	// A compaction would disturb other tests' watches, so the server is this test's own.
	s := newScene(t, testserver.New(t, testserver.Etcd, testserver.Options{}))
	s.Options = []coord.Option{coord.WithSessionTimeout(40 * time.Second)}
	nodes, proxy := s.Open().Nodes(), fixture.Proxy(s, s.Server.Addr())
	compact := func() {
		latest, err := s.operator.Put(s.Ctx, s.Namespace+"/elsewhere", "")
		s.Must(err)
		s.Must(fixture.ErrOf(s.operator.Compact(s.Ctx, latest.Header.Revision, clientv3.WithCompactPhysical())))
	}

	s.Must(fixture.ErrOf(nodes.Create(s.Ctx, "/n/old", nil, coord.CreateParents)))
	watcher := s.OpenAt([]string{proxy.Addr()})
	awaitData := fixture.Follow(s.Fixture, watcher.Nodes().Watch(s.Ctx, "/n"), func(n coord.Node, err error) string { return show("="+string(n.Data), err) })
	awaitChildren := fixture.Follow(s.Fixture, watcher.Nodes().WatchChildren(s.Ctx, "/n"), show)
	await := func(data, children string) {
		awaitData(data)
		awaitChildren(children)
	}
	cached, err := cache.Open(s.Ctx, watcher, "/n")
	s.Must(err)
	defer cached.Close()
	await("=", "[old]")
	compact()
	s.Must(s.Server.Fill(s.Ctx, "first", s.Namespace+"/n", s.Namespace+"/n/new"))
	await("=first", "[new old]")

	proxy.Refuse()
	s.Must(nodes.Delete(s.Ctx, "/n/old"))
	s.Must(s.Server.Fill(s.Ctx, "second", s.Namespace+"/n"))
	compact()
	proxy.Heal()
	await("=second", "[new]")
	s.Must(fixture.AwaitLevel(s.Ctx, cached, nodes, "/n"))

	s.Must(nodes.DeleteTree(s.Ctx, "/n"))
	await("no node", "no node")
}

func show[T any](value T, err error) string {
	switch {
	case errors.Is(err, coord.ErrNoNode):
		return "no node"
	case err != nil:
		return err.Error()
	}
	return fmt.Sprint(value)
}
