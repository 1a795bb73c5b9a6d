package zookeeper

import (
	"bytes"
	"net"
	"slices"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// One change of an ACL takes the container's mark away, and leaves the ACL version of an empty persistent node.
func TestAWriteIsKeptOrDeniedAfterOneChangeOfTheACL(t *testing.T) {
	onEachWrite(t, func(s scene, write func(coord.Nodes, string) error) {
		session, client := s.Open(), s.ZooKeeperClient()
		s.Lock(session, "/job")
		s.Must(fixture.ErrOf(client.SetACL(s.Namespace+"/job", zk.WorldACL(zk.PermAll&^zk.PermCreate), 0)))
		s.WantErr(write(session.Nodes(), "/job"), coord.ErrDenied)

		hold := s.Lock(session, "/jobs/nightly")
		s.Must(fixture.ErrOf(client.SetACL(s.Namespace+"/jobs", zk.WorldACL(zk.PermAll&^zk.PermAdmin), 0)))
		s.Must(write(session.Nodes(), "/jobs"))
		s.Must(hold.Release())
		s.wantData(session.Nodes(), "/jobs", "kept")
	})
}

func TestACreateThatFailsLeavesAnotherClientsNodeAlone(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	session, client, dir := s.Open(), s.ZooKeeperClient(), s.Namespace+"/dir"
	for _, path := range []string{s.Namespace, dir} {
		s.Must(fixture.ErrOf(client.Create(path, nil, 0, anyone)))
	}
	createFails := func() {
		_, before, err := client.Get(dir)
		s.Must(err)
		s.WantErr(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/dir", nil)), coord.ErrExists)
		if _, after, err := client.Get(dir); err != nil || *after != *before {
			t.Errorf("the stat %+v has become %+v (error: %v)", before, after, err)
		}
	}
	s.Must(s.Lock(session, "/dir").Release())
	createFails()
	s.Lock(session, "/dir")
	createFails()
}

func TestAnElectionsPathKeepsItsACLWhenItShedsItsPin(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	session, client, dir := s.Open(), s.ZooKeeperClient(), s.Namespace+"/leader"
	local := []zk.ACL{{Scheme: "ip", ID: "127.0.0.1", Perms: zk.PermAll}}
	s.Must(fixture.ErrOf(client.Create(s.Namespace, nil, 0, anyone)))
	s.Must(fixture.ErrOf(client.CreateContainer(dir, nil, zk.FlagContainer, local)))
	term, err := session.Election("/leader").Campaign(s.Ctx, "one")
	s.Must(err)
	s.Must(fixture.ErrOf(session.Nodes().Set(s.Ctx, "/leader", nil)))
	s.Must(term.Release())
	s.awaitReaping()

	acl, stat, err := client.GetACL(dir)
	s.Must(err)
	if acl = slices.DeleteFunc(acl, func(a zk.ACL) bool { return a.Perms == 0 }); stat.NumChildren != 0 || !slices.Equal(acl, local) {
		t.Errorf("the node has %d children and the ACL %v", stat.NumChildren, acl)
	}
}

func TestAWriteIsNotStarvedByAnotherClientsWrites(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	client, busy := s.ZooKeeperClient(), s.Namespace+"/busy"
	for _, path := range []string{s.Namespace, busy, busy + "/child"} {
		s.Must(fixture.ErrOf(client.Create(path, []byte("first"), 0, anyone)))
	}
	tap := fixture.ZooKeeperTap(func(conn net.Conn, _ fixture.Op, frame []byte) (int, error) {
		if bytes.Contains(frame, []byte(busy)) {
			if _, err := client.Set(busy, []byte("theirs"), -1); err != nil {
				return 0, err
			}
		}
		return conn.Write(frame)
	})
	s.set(s.OpenTapped(s.Server.Addr(), tap).Nodes(), "/busy")
}
