package interop

import (
	"testing"

	"github.com/coord/coord/recipes/presence"
	"github.com/coord/coord/recipes/value"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestCuratorValues(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	java := s.curator()
	ours, err := value.New(s.open(), path)
	s.Must(err)

	s.Must(ours.Set(s.Ctx, []byte("é")))
	equal(t, "SharedValue", java.do("value.get", path), "é")
	equal(t, "DistributedAtomicValue, with the wrong data", java.do("value.swap", path, "e", "wrong"), "false")
	equal(t, "DistributedAtomicValue", java.do("value.swap", path, "é", "東"), "true")
	swapped, err := ours.CompareAndSet(s.Ctx, []byte("東"), []byte("ours"))
	s.Must(err)
	equal(t, "our swap", swapped, true)
	fixture.AwaitEqual(s.Within(patience), "SharedValue", "ours", func() string { return java.do("value.get", path) })
}

func TestCuratorPersistentNode(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	java, session := s.curator(), s.open()
	java.do("node.keep", path, "theirs")
	ours := s.start(func() (func() error, error) {
		node, err := presence.Keep(s.Ctx, session, path, []byte("ours"))
		return func() error { return node.Close() }, err
	}).mustWait()
	java.do("release")
	ours.mustSucceed()
	equal(t, "our node", java.do("get", path), "ours version=0 ephemeral=true")

	java.do("delete", path)
	fixture.AwaitEqual(s.Within(patience), "our node, once deleted", "ours version=0 ephemeral=true", func() string {
		node, _ := java.call("get", path)
		return node
	})
	ours.mustRelease()
}
