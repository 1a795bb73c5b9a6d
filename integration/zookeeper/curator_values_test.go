package zookeeper

import (
	"testing"

	"github.com/coord/coord/recipes/presence"
	"github.com/coord/coord/recipes/value"
	"github.com/coord/coord/rig/fixture"
)

func TestCuratorValues(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java := s.curator()
	ours, err := value.New(s.OpenWith(), path)
	s.Must(err)

	s.Must(ours.Set(s.Ctx, []byte("é")))
	fixture.Equal(t, "SharedValue", java.do("value.get", path), "é")
	fixture.Equal(t, "DistributedAtomicValue, with the wrong data", java.do("value.swap", path, "e", "wrong"), "false")
	fixture.Equal(t, "DistributedAtomicValue", java.do("value.swap", path, "é", "東"), "true")
	swapped, err := ours.CompareAndSet(s.Ctx, []byte("東"), []byte("ours"))
	s.Must(err)
	fixture.Equal(t, "our swap", swapped, true)
	fixture.AwaitEqual(s.Within(patience), "SharedValue", "ours", func() string { return java.do("value.get", path) })
}

func TestCuratorPersistentNode(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java, session := s.curator(), s.OpenWith()
	java.do("node.keep", path, "theirs")
	ours := s.Start(func() (func() error, error) {
		node, err := presence.Keep(s.Ctx, session, path, []byte("ours"))
		return func() error { return node.Close() }, err
	}).MustWait()
	java.do("release")
	ours.MustSucceed()
	fixture.Equal(t, "our node", java.do("get", path), "ours version=0 ephemeral=true")

	java.do("delete", path)
	fixture.AwaitEqual(s.Within(patience), "our node, once deleted", "ours version=0 ephemeral=true", func() string {
		node, _ := java.call("get", path)
		return node
	})
	ours.MustRelease()
}
