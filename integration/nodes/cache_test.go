package nodes

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/rig/fixture"
)

// readTree returns what a cache at a path should have, by reading each node.
func readTree(ctx context.Context, nodes coord.Nodes, path string) map[string]string {
	node, err := nodes.Get(ctx, path)
	if err != nil {
		return nil
	}
	all := map[string]string{path: fmt.Sprintf("%+v", node)}
	children, _ := nodes.Children(ctx, path)
	for _, child := range children {
		maps.Copy(all, readTree(ctx, nodes, strings.TrimSuffix(path, "/")+"/"+child))
	}
	return all
}

// awaitLevel waits until a cache agrees with its session's reads.
func awaitLevel(ctx context.Context, c *cache.Cache, nodes coord.Nodes, path string) error {
	want := readTree(ctx, nodes, path)
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	var got map[string]string
	for snapshot, err := range c.Snapshots(ctx) {
		if err != nil {
			return err
		}
		got = map[string]string{}
		for path, node := range snapshot {
			got[path] = fmt.Sprintf("%+v", node)
		}
		if maps.Equal(got, want) {
			return nil
		}
	}
	return fmt.Errorf("the cache at %s has %v, want %v", path, got, want)
}

func TestACacheFollowsKeysThatOthersWrite(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, flatStores, newScene, func(s *scene) {
		s.put("old", "/t/implied/leaf", "/t/folder/", "/t/_coord/hidden")
		session := s.Open()
		c, err := cache.Open(s.Ctx, session, "/t")
		s.Must(err)
		defer c.Close()
		for _, change := range []func(){
			func() {},
			func() { s.put("new", "/t/other/deep/leaf", "/t/implied") },
			func() { s.Must(s.Delete(s.Ctx, "/t/other/deep/leaf")) },
			func() { s.Must(s.Delete(s.Ctx, "/t/folder")) },
			func() { s.put("top", "/t") },
		} {
			change()
			s.Must(awaitLevel(s.Ctx, c, session.Nodes(), "/t"))
		}
	})
}
