package zookeeper

import (
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func (s scene) wantData(nodes coord.Nodes, path, data string) {
	s.Helper()
	s.awaitReaping()
	if node, err := nodes.Get(s.Ctx, path); err != nil || string(node.Data) != data {
		s.Fatalf("the node is %+v, with the error %v; want the data %q", node, err, data)
	}
}

// onEachWrite runs a test with a Set, and with a transaction.
func onEachWrite(t *testing.T, test func(s scene, write func(coord.Nodes, string) error)) {
	t.Parallel()
	t.Run("Set", func(t *testing.T) {
		t.Parallel()
		s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
		test(s, func(nodes coord.Nodes, path string) error {
			return fixture.ErrOf(nodes.Set(s.Ctx, path, []byte("kept")))
		})
	})
	t.Run("Transact", func(t *testing.T) {
		t.Parallel()
		s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
		test(s, func(nodes coord.Nodes, path string) error {
			var txn coord.Txn
			txn.Create("/other-", nil, coord.Sequential)
			txn.Set(path, []byte("kept"))
			return fixture.ErrOf(nodes.Transact(s.Ctx, txn))
		})
	})
}

func TestAWriteIsKeptAfterAnotherClientHasChangedTheContainer(t *testing.T) {
	onEachWrite(t, func(s scene, write func(coord.Nodes, string) error) {
		session, client := s.Open(), s.ZooKeeperClient()
		s.Lock(session, "/other")
		s.Must(fixture.ErrOf(client.CreateContainer(s.Namespace+"/theirs", []byte("first"), zk.FlagContainer, anyone)))
		holds := []coord.Hold{s.Lock(session, "/data/below"), s.Lock(session, "/acl"), s.Lock(session, "/theirs")}
		for _, path := range []string{"/data", "/data/below"} {
			s.Must(fixture.ErrOf(client.Set(s.Namespace+path, []byte("first"), -1)))
		}
		s.Must(fixture.ErrOf(client.SetACL(s.Namespace+"/acl", anyone, -1)))
		paths := []string{"/data/below", "/data", "/acl", "/theirs"}
		for _, path := range paths {
			s.Must(write(session.Nodes(), path))
		}
		for _, hold := range holds {
			s.Must(hold.Release())
		}
		for _, path := range paths {
			s.wantData(session.Nodes(), path, "kept")
			s.Must(session.Nodes().Delete(s.Ctx, path))
		}
	})
}

func TestAWriteThatCannotBeKeptIsDenied(t *testing.T) {
	onEachWrite(t, func(s scene, write func(coord.Nodes, string) error) {
		session, client := s.Open(), s.ZooKeeperClient()
		s.Lock(session, "/job")
		for range 2 {
			s.Must(fixture.ErrOf(client.SetACL(s.Namespace+"/job", zk.WorldACL(zk.PermAll&^zk.PermCreate), -1)))
		}
		s.WantErr(write(session.Nodes(), "/job"), coord.ErrDenied)
		s.wantData(session.Nodes(), "/job", "")
	})
}

func TestAWriteIsKeptWhereAPersistentNodeWasBefore(t *testing.T) {
	onEachWrite(t, func(s scene, write func(coord.Nodes, string) error) {
		session := s.Open()
		s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/job", nil)))
		s.Must(write(session.Nodes(), "/job"))
		s.Must(s.Open().Nodes().Delete(s.Ctx, "/job"))
		hold := s.Lock(session, "/job")
		s.Must(write(session.Nodes(), "/job"))
		s.Must(hold.Release())
		s.wantKept(session.Nodes(), "/job")
	})
}

func TestAFailedWriteKeepsNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	session := s.Open()
	hold := s.Lock(session, "/job")
	s.WantErr(fixture.ErrOf(session.Nodes().Set(s.Ctx, "/job", nil, coord.IfVersion(3))), coord.ErrBadVersion)
	s.Must(hold.Release())
	s.awaitReaping()
	s.WantErr(fixture.ErrOf(session.Nodes().Get(s.Ctx, "/job")), coord.ErrNoNode)
}

func TestANodeThatCreateFindsIsKept(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	session := s.Open()
	nodes, plain, fenced := session.Nodes(), s.Lock(session, "/plain"), s.Lock(session, "/fenced")
	s.WantErr(fixture.ErrOf(nodes.Create(s.Ctx, "/plain", nil)), coord.ErrExists)
	s.WantErr(fixture.ErrOf(nodes.CreateIfHeld(s.Ctx, fenced, "/fenced", nil)), coord.ErrExists)
	s.Must(plain.Release())
	s.Must(fenced.Release())
	s.wantData(nodes, "/plain", "")
	s.wantData(nodes, "/fenced", "")
}

// On this server the reaper never comes first.
func TestAnEmptiedContainerIsMadePersistent(t *testing.T) {
	t.Parallel()
	s := newScene(t, withoutReaper(t))
	session, client := s.Open(), s.ZooKeeperClient()
	nodes := session.Nodes()
	for _, path := range []string{"/set", "/found", "/set", "/found"} {
		s.lockAndClose(path)
	}
	s.Must(fixture.ErrOf(client.Set(s.Namespace+"/set", []byte("first"), 0)))
	s.set(nodes, "/set", coord.IfVersion(1))
	s.WantErr(fixture.ErrOf(nodes.Create(s.Ctx, "/found", nil)), coord.ErrExists)
	for path, version := range map[string]int32{"/set": 2, "/found": 0} {
		acl, stat, err := client.GetACL(s.Namespace + path)
		s.Must(err)
		if stat.NumChildren != 1 || stat.Version != version || len(acl) != 2 || acl[0] != anyone[0] || acl[1].ID != "0.0.0.0" {
			t.Errorf("%s has the stat %+v and the ACL %v", path, stat, acl)
		}
		if children, err := nodes.Children(s.Ctx, path); err != nil || len(children) > 0 {
			t.Errorf("the brief pin is not hidden: %q (error: %v)", children, err)
		}
		made, err := nodes.Create(s.Ctx, path+"/", nil, coord.Sequential)
		if err != nil || made < path+"/0000000002" {
			t.Fatalf("the sequence has gone back to %q (error: %v)", made, err)
		}
		s.WantErr(nodes.Delete(s.Ctx, path), coord.ErrNotEmpty)
		if version == 0 {
			s.Must(nodes.Delete(s.Ctx, made))
			s.Must(nodes.Delete(s.Ctx, path))
			continue
		}
		var both coord.Txn
		both.Delete(made)
		both.Delete(path)
		s.Must(fixture.ErrOf(nodes.Transact(s.Ctx, both)))
	}
	if state := session.State(); state != coord.Connected {
		t.Errorf("the session is %v", state)
	}
}
