package nodes

import (
	"testing"

	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/rig/fixture"
)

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
			s.Must(fixture.AwaitLevel(s.Ctx, c, session.Nodes(), "/t"))
		}
	})
}
