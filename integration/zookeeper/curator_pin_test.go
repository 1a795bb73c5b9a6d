package zookeeper

import (
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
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
			t.Parallel()
			s := newScene(t, unreaped(t))
			java, observer, nodes := s.curator(), s.curator(), s.OpenWith().Nodes()
			java.do(c.command...)
			s.AwaitEntries(c.node, 1)
			s.WantErr(fixture.ErrOf(nodes.Set(s.Ctx, c.node, []byte("value"))), coord.ErrRefused)
			s.WantErr(fixture.ErrOf(nodes.Create(s.Ctx, c.node, nil)), coord.ErrExists)
			java.do("release")
			s.AwaitEntries(c.node, 0)

			s.Must(fixture.ErrOf(nodes.Set(s.Ctx, c.node, []byte("value"))))
			s.reapBriefPin(c.node)
			fixture.Equal(t, "the children", observer.do("children", c.node), "")

			// The node is persistent now, so it can be written while it is in use.
			s.curator().do(c.command...)
			s.AwaitEntries(c.node, 1)
			before := observer.do("children", c.node)
			s.Must(fixture.ErrOf(s.OpenWith().Nodes().Set(s.Ctx, c.node, []byte("next"))))
			fixture.Equal(t, "the children", observer.do("children", c.node), before)
		})
	}
}

func TestAWriteDoesNotOpenCuratorsDoubleBarrier(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	first, second, third := s.curator(), s.curator(), s.curator()
	enter := func(c *curator) *fixture.Attempt {
		return s.StartCall(func() error { return c.run("barrier.enter", path, "3") })
	}
	waiting := enter(first)
	s.AwaitEntries(path, 1)
	s.WantErr(fixture.ErrOf(s.OpenWith().Nodes().Set(s.Ctx, path, []byte("value"))), coord.ErrRefused)
	next := enter(second)
	s.AwaitEntries(path, 2)
	next.MustWait()
	enter(third).MustSucceed()
	waiting.MustSucceed()
	next.MustSucceed()
}

func TestOurLeadersWriteLeavesCuratorNoLeader(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java, session := s.curator(), s.OpenWith()
	leader := s.Start(s.Candidate(session.Election(path), ourID)).MustSucceed()
	for _, value := range []string{"one", "two"} {
		s.Must(fixture.ErrOf(session.Nodes().Set(s.Ctx, path, []byte(value))))
	}
	leader.MustRelease()
	s.Start(java.party("latch", path, theirID)).MustSucceed().MustRelease() // The brief pin blocks nobody.
	s.reapBriefPin(path)
	fixture.Equal(t, "the children", java.do("children", path), "")
	fixture.Equal(t, "the node", java.do("get", path), "two version=2 ephemeral=false")
}

func TestOurLeaderMayNotPinALatchThatCuratorWaitsIn(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	session := s.OpenWith()
	leader := s.Start(s.Candidate(session.Election(path), ourID)).MustSucceed()
	theirs := s.Start(s.curator().party("latch", path, theirID))
	s.AwaitEntries(path, 2)
	s.WantErr(fixture.ErrOf(session.Nodes().Set(s.Ctx, path, []byte("value"))), coord.ErrRefused)
	leader.MustRelease()
	theirs.MustSucceed()
}

func TestOurHolderWritesWhileCuratorsMutexWaits(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	session := s.OpenWith()
	holder := s.Start(s.Ours(session.Mutex(path).Lock)).MustSucceed()
	theirs := s.Start(s.curator().party("lock", path, "mutex"))
	s.AwaitEntries(path, 2)
	s.Must(fixture.ErrOf(session.Nodes().Set(s.Ctx, path, []byte("value"))))
	holder.MustRelease()
	theirs.MustSucceed()
}

func TestAWriteToCuratorsContainerThatHasDataIsKeptOrRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java, nodes := s.curator(), s.OpenWith().Nodes()
	java.do("lock", "/mutex", "mutex")
	java.do("latch", "/latch", theirID)
	java.do("set", "/mutex", "first", "0")
	java.do("set", "/latch", "first", "0")
	s.WantErr(fixture.ErrOf(nodes.Set(s.Ctx, "/latch", []byte("value"))), coord.ErrRefused)
	s.Must(fixture.ErrOf(nodes.Set(s.Ctx, "/mutex", []byte("value"))))
	fixture.Equal(t, "the mutex has a pin", strings.Contains(java.do("children", "/mutex"), "_coord_keep"), true)
}

func TestAWriteToASharedLatchThatJavaGaveDataIsRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java, session := s.curator(), s.OpenWith()
	java.do("latch", path, theirID)
	java.do("set", path, "first", "0")
	ours := s.Start(s.Candidate(session.Election(path), ourID))
	s.AwaitEntries(path, 2)
	s.WantErr(fixture.ErrOf(session.Nodes().Set(s.Ctx, path, []byte("value"))), coord.ErrRefused)
	java.do("release")
	ours.MustSucceed()
}
