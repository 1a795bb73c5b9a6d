package zookeeper

import (
	"context"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/zookeeper"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// Each edit of the handshake makes a real server answer as another kind would.
func TestAReconnectOnOtherTermsLosesTheLease(t *testing.T) {
	for name, edit := range map[string]func(handshake []byte){
		"another session":   func(h []byte) { clear(h[20:28]) },
		"a shorter timeout": func(h []byte) { copy(h[16:20], []byte{0, 0, 0x27, 0x10}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
			proxy := fixture.Proxy(t, s.Server.Addr())
			tap := fixture.ZooKeeperTap(func(conn net.Conn, op fixture.Op, frame []byte) (int, error) {
				// A handshake has the high half of a zxid in the place of an opcode.
				if op == 0 && slices.Max(frame[20:28]) != 0 {
					frame = slices.Clone(frame)
					edit(frame)
				}
				return conn.Write(frame)
			})
			session := s.OpenTapped(proxy.Addr(), tap, coord.WithSessionTimeout(time.Minute))
			hold := s.Lock(session, "/lock")
			var states []coord.State
			for state := range session.States(s.Ctx) {
				if states = append(states, state); state == coord.Connected {
					proxy.Reset()
				} else if state != coord.Suspended {
					break
				}
			}
			if states[len(states)-1] != coord.Lost {
				t.Fatalf("the states are %v, want Lost next", states)
			}
			s.WantErr(hold.Err(), coord.ErrLost)
			s.Lock(session, "/other")
		})
	}
}

func TestSettingsPassOverSilentServers(t *testing.T) {
	s := scene{fixture.New(t, testserver.Shared(t, testserver.ZooKeeper), patience)} // Not parallel: it has a time limit.
	s.Open()
	servers := []string{s.Server.Addr(), s.Server.Addr(), s.Server.Addr()}
	for range 2 {
		proxy := fixture.Proxy(t, s.Server.Addr())
		proxy.Drop(faultproxy.Both)
		servers = append(servers, proxy.Addr())
	}
	for range 16 {
		ctx, cancel := context.WithTimeout(s.Ctx, time.Second)
		session, err := coord.OpenDriver(ctx, zookeeper.FromSettings(zookeeper.Settings{Servers: servers}))
		cancel()
		s.Must(err)
		s.Must(session.Close())
	}
}

func TestLocalSessions(t *testing.T) {
	t.Run("refused", func(t *testing.T) {
		t.Parallel()
		s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{Cluster: true, Args: []string{"localSessionsEnabled=true"}}))
		for _, addr := range s.Server.Addrs() {
			_, err := s.OpenAt([]string{addr}).Mutex("/lock").Lock(s.Ctx)
			s.WantErr(err, coord.ErrRefused, "localSessionsUpgradingEnabled")
		}
	})
	t.Run("upgraded", func(t *testing.T) {
		t.Parallel()
		s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{Cluster: true, Args: []string{"localSessionsEnabled=true", "localSessionsUpgradingEnabled=true"}}))
		addrs := s.Server.Addrs()
		all := s.Open() // Its hosts know nothing of each other's local sessions, and are one ensemble all the same.
		defer func() { s.Lock(all, "/all") }()
		for i := range addrs {
			holder, rival := s.OpenAt(addrs[i:i+1]), s.OpenAt([]string{addrs[(i+1)%len(addrs)]})
			s.Lock(holder, "/lock")
			next := make(chan error, 1)
			s.Go(func() { next <- rival.Mutex("/lock").Do(s.Ctx, func(context.Context, coord.Hold) error { return nil }) })
			s.AwaitLine(holder.Mutex("/lock"), 2)
			s.Must(holder.Close())
			s.Must(fixture.Receive(s.Fixture, next, "the rival's turn"))
		}
	})
}

func TestASessionCleansUpAfterARestore(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{}))
	session := s.Open(coord.WithSessionTimeout(2 * time.Minute))
	released, kept := s.Lock(session, "/released"), s.Lock(session, "/kept")
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/t/old", []byte("a"), coord.CreateParents)))
	awaitCache := s.Cache(session, "/t")
	restore, err := s.Server.BackUpZooKeeper(t.TempDir())
	s.Must(err)
	s.Must(session.Nodes().Delete(s.Ctx, "/t/old"))
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/t/new", []byte("b"))))
	awaitCache("map[/t: /t/new:b]")
	s.Must(released.Release())
	undone := s.Lock(session, "/undone")
	s.Must(restore())

	// A server turns away a client that has seen a later zxid than its own.
	rival := s.Open()
	s.Eventually("the hold that the backup lacks to end", func() bool {
		s.Must(s.Lock(rival, "/busy").Release())
		return undone.Err() != nil
	})
	s.Lock(rival, "/released")
	s.AwaitLine(rival.Mutex("/kept"), 1)
	awaitCache("map[/t: /t/old:a]")
	s.Must(kept.Err())
}
