package interop

import (
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// reapBriefPin stands in for the reaper, which these tests' server does not run.
func (s scene) reapBriefPin(node string) {
	s.Helper()
	client, err := s.Server.ZooKeeperClient(s.Ctx)
	s.Must(err)
	defer client.Close()
	s.Must(client.Delete(s.Namespace+node+"/_coord_brief__2147483647", -1))
}

func TestAWriteToCuratorsRecipeLeavesNoChild(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		command []string
		node    string
	}{
		"latch":     {[]string{"latch", path, theirID}, path},
		"selector":  {[]string{"selector", path, theirID}, path},
		"semaphore": {[]string{"semaphore", path, "1"}, path + "/leases"},
		"group":     {[]string{"group.join", path, "java", "data"}, path},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, testserver.ZooKeeper)
			java, observer, nodes := s.curator(), s.curator(), s.open().Nodes()
			java.do(c.command...)
			s.awaitEntries(c.node, 1)
			s.WantErr(fixture.ErrOf(nodes.Set(s.Ctx, c.node, []byte("value"))), coord.ErrRefused)
			s.WantErr(fixture.ErrOf(nodes.Create(s.Ctx, c.node, nil)), coord.ErrExists)
			java.do("release")
			s.awaitEntries(c.node, 0)

			s.Must(fixture.ErrOf(nodes.Set(s.Ctx, c.node, []byte("value"))))
			s.reapBriefPin(c.node)
			equal(t, "the children", observer.do("children", c.node), "")

			// The node is persistent now, so it can be written while it is in use.
			s.curator().do(c.command...)
			s.awaitEntries(c.node, 1)
			before := observer.do("children", c.node)
			s.Must(fixture.ErrOf(s.open().Nodes().Set(s.Ctx, c.node, []byte("next"))))
			equal(t, "the children", observer.do("children", c.node), before)
		})
	}
}

func TestAWriteDoesNotOpenCuratorsDoubleBarrier(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	first, second, third := s.curator(), s.curator(), s.curator()
	enter := func(c *curator) *attempt {
		return s.startCall(func() error { return c.run("barrier.enter", path, "3") })
	}
	waiting := enter(first)
	s.awaitEntries(path, 1)
	s.WantErr(fixture.ErrOf(s.open().Nodes().Set(s.Ctx, path, []byte("value"))), coord.ErrRefused)
	next := enter(second)
	s.awaitEntries(path, 2)
	next.mustWait()
	enter(third).mustSucceed()
	waiting.mustSucceed()
	next.mustSucceed()
}

func TestOurLeadersWriteLeavesCuratorNoLeader(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	java, session := s.curator(), s.open()
	leader := s.start(s.candidate(session.Election(path), ourID)).mustSucceed()
	for _, value := range []string{"one", "two"} {
		s.Must(fixture.ErrOf(session.Nodes().Set(s.Ctx, path, []byte(value))))
	}
	leader.mustRelease()
	s.start(java.party("latch", path, theirID)).mustSucceed().mustRelease() // The brief pin blocks nobody.
	s.reapBriefPin(path)
	equal(t, "the children", java.do("children", path), "")
	equal(t, "the node", java.do("get", path), "two version=2 ephemeral=false")
}

func TestOurLeaderMayNotPinALatchThatCuratorWaitsIn(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	session := s.open()
	leader := s.start(s.candidate(session.Election(path), ourID)).mustSucceed()
	theirs := s.start(s.curator().party("latch", path, theirID))
	s.awaitEntries(path, 2)
	s.WantErr(fixture.ErrOf(session.Nodes().Set(s.Ctx, path, []byte("value"))), coord.ErrRefused)
	leader.mustRelease()
	theirs.mustSucceed()
}

func TestOurHolderWritesWhileCuratorsMutexWaits(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	session := s.open()
	holder := s.start(s.ours(session.Mutex(path).Lock)).mustSucceed()
	theirs := s.start(s.curator().party("lock", path, "mutex"))
	s.awaitEntries(path, 2)
	s.Must(fixture.ErrOf(session.Nodes().Set(s.Ctx, path, []byte("value"))))
	holder.mustRelease()
	theirs.mustSucceed()
}

func TestAWriteToCuratorsContainerThatHasDataIsKeptOrRefused(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	java, nodes := s.curator(), s.open().Nodes()
	java.do("lock", "/mutex", "mutex")
	java.do("latch", "/latch", theirID)
	java.do("set", "/mutex", "first", "0")
	java.do("set", "/latch", "first", "0")
	s.WantErr(fixture.ErrOf(nodes.Set(s.Ctx, "/latch", []byte("value"))), coord.ErrRefused)
	s.Must(fixture.ErrOf(nodes.Set(s.Ctx, "/mutex", []byte("value"))))
	equal(t, "the mutex has a pin", strings.Contains(java.do("children", "/mutex"), "_coord_keep"), true)
}

func TestAWriteToASharedLatchThatJavaGaveDataIsRefused(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	java, session := s.curator(), s.open()
	java.do("latch", path, theirID)
	java.do("set", path, "first", "0")
	ours := s.start(s.candidate(session.Election(path), ourID))
	s.awaitEntries(path, 2)
	s.WantErr(fixture.ErrOf(session.Nodes().Set(s.Ctx, path, []byte("value"))), coord.ErrRefused)
	java.do("release")
	ours.mustSucceed()
}
