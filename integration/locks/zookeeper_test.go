package locks

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// makePath creates the lock's path as ordinary nodes, which are never reaped.
func (s *scene) makePath(client *zk.Conn) {
	s.Helper()
	for _, p := range []string{"", "/app", path} {
		s.Must(fixture.ErrOf(client.Create(s.Namespace+p, nil, 0, zk.WorldACL(zk.PermAll))))
	}
}

// awaitReaped waits until ZooKeeper has removed the namespace. Other servers have
// no parents to remove.
func (s *scene) awaitReaped() {
	s.Helper()
	if s.Server.Kind() != testserver.ZooKeeper {
		return
	}
	client := s.ZooKeeperClient()
	s.Eventually("the namespace to be reaped", func() bool {
		_, _, err := client.Children(s.Namespace)
		return errors.Is(err, zk.ErrNoNode)
	})
}

// ContainerCleanup; and 91d65037, where watches leaked. Curator's only token, the
// sequence number, starts again once the path has been reaped.
func TestContainersAndWatchesGoButTokensRise(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, []testserver.Kind{testserver.ZooKeeper}, newScene, func(s *scene) {
		actors := []*actor{s.actor(), s.actor()}
		s.together(10, func(i int) (err error) {
			for round := 0; round < 5 && err == nil; round++ {
				err = actors[i%2].mutex("id").Do(s.Ctx, s.work)
			}
			return err
		})
		before := actors[0].lock("before")
		s.Must(before.Release())
		s.awaitReaped()
		watches, err := s.Server.Members()[0].FourLetterWord(s.Ctx, "wchp")
		s.Must(err)
		s.require(!strings.Contains(watches, s.Namespace+"/"), "watches are left in %s:\n%s", s.Namespace, watches)
		s.require(actors[1].lock("after").Token() > before.Token(), "the token has not risen")
	})
}

// In Curator, these block a lock or make getLeader throw.
func TestStrangeChildrenBlockNobody(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, []testserver.Kind{testserver.ZooKeeper}, newScene, func(s *scene) {
		client := s.ZooKeeperClient()
		s.makePath(client)
		create := func(name string, flags int32) string {
			made, err := client.Create(s.Namespace+path+"/"+name, nil, flags, zk.WorldACL(zk.PermAll))
			s.Must(err)
			return made
		}
		for _, name := range []string{"0", ".x", "-x", "0000000000", "x-lock-"} {
			create(name, 0)
		}
		nullData := create("_c_367cd829-fc40-415d-8969-d1c9c2733422-latch-", zk.FlagEphemeralSequential)
		l := s.actor().latch(coord.LatchConfig{ID: "a"})
		s.awaitIDs("", "a")
		s.Must(client.Delete(nullData, -1))
		l.elected()
	})
}

// Curator's latch only logs this, and stalls.
func TestCandidatesThatMayNotJoinSaySo(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, []testserver.Kind{testserver.ZooKeeper}, newScene, func(s *scene) {
		client, a := s.ZooKeeperClient(), s.actor(coord.WithConnectTimeout(5*time.Second))
		s.makePath(client)
		s.Must(fixture.ErrOf(client.SetACL(s.Namespace+path, zk.WorldACL(zk.PermRead), -1)))
		l, sel := a.latch(coord.LatchConfig{}), a.selector(coord.SelectorConfig{AutoRequeue: true})
		s.WantErr(fixture.ErrOf(l.Await(s.Ctx)), coord.ErrDenied)
		fixture.Receive(s.Fixture, sel.Done(), "the selector to stop")
		s.WantErr(sel.Close(), coord.ErrDenied)
	})
}

// GetChildrenHitsNoNode, KillServerThenCloseShouldElectNewLeader
func TestCandidatesRebuildThePathOnAnEmptyServer(t *testing.T) {
	t.Parallel()
	// After a wipe, sessions stay out of line for the longest timeout that the server grants.
	s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{Args: []string{"maxSessionTimeout=3000"}}))
	s.witness = sync.OnceValue(func() *actor { return s.actor(mortal) })
	late := s.actor(mortal)
	old := late.latch(coord.LatchConfig{ID: "old"})
	old.elected()
	sel := s.actor(mortal).selector(coord.SelectorConfig{ID: "selector", AutoRequeue: true})
	s.awaitIDs("old", "selector")

	late.disconnect()
	s.Must(s.Server.Wipe())
	old.deposed(coord.ErrLost)
	s.awaitIDs("selector")
	s.Eventually("the selector to lead", sel.HasLeadership)
	late.net.Heal()
	s.awaitIDs("selector", "old")
	s.require(!old.HasLeadership(), "two lead")
	s.Must(sel.Close())
	s.Must(fixture.ErrOf(old.Await(s.Ctx)))
}

// A parent's counter sticks after 2^31 creates, and Curator's contenders then tie.
// To get there at once, a relay renumbers the first entry.
func TestLockIsRefusedOnceSequenceNumbersRunOut(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, []testserver.Kind{testserver.ZooKeeper}, newScene, func(s *scene) {
		s.makePath(s.ZooKeeperClient())
		addr := s.renamingRelay("lock-0000000000", "lock-2147483647")
		session := s.OpenAt([]string{addr})
		s.WantErr(fixture.ErrOf(session.Mutex(path).Lock(s.Ctx)), coord.ErrRefused)
		s.awaitIDs()
	})
}

// renamingRelay shows clients a name of the server's as another of the same length.
func (s *scene) renamingRelay(stored, shown string) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	s.Cleanup(func() { _ = listener.Close() })
	relay := func(to, from net.Conn, old, replacement string) {
		defer to.Close()
		var size [4]byte
		for fixture.ErrOf(io.ReadFull(from, size[:])) == nil {
			frame := make([]byte, binary.BigEndian.Uint32(size[:]))
			_, _ = io.ReadFull(from, frame) // The next read fails too.
			_, _ = to.Write(append(size[:], bytes.ReplaceAll(frame, []byte(old), []byte(replacement))...))
		}
	}
	s.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", s.Server.Addr())
			if err != nil {
				_ = client.Close()
				continue
			}
			s.Go(func() { relay(server, client, shown, stored) })
			s.Go(func() { relay(client, server, stored, shown) })
		}
	})
	return listener.Addr().String()
}
