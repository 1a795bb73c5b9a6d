package zookeeper

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// forEachOrder does some work for each number below orders, with several callers at once.
func (s scene) forEachOrder(orders, callers int, work func(order int) error) {
	s.Helper()
	var group errgroup.Group
	group.SetLimit(callers)
	for order := range orders {
		group.Go(func() error { return work(order) })
	}
	s.Must(group.Wait())
}

func (s scene) lockOnce(session coord.Session, path string) error {
	hold, err := session.Mutex(path).Lock(s.Ctx)
	if err != nil {
		return err
	}
	return hold.Release()
}

// below returns all nodes below a path, of whatever kind.
func (s scene) below(client *zk.Conn, path string) (nodes []string) {
	s.Helper()
	children, _, err := client.Children(s.Namespace + path)
	s.Must(err)
	for _, name := range children {
		nodes = append(append(nodes, path+"/"+name), s.below(client, path+"/"+name)...)
	}
	return nodes
}

func (s scene) wantAtMost(limit int) {
	s.Helper()
	if nodes := s.below(s.ZooKeeperClient(), ""); len(nodes) > limit {
		s.Errorf("%d nodes remain, want %d at most; one is %s", len(nodes), limit, nodes[len(nodes)-1])
	}
}

// firstOrders counts /orders and the two nodes of its first four orders, which a session may leave to the reaper.
const firstOrders = 1 + 2*4

func TestLocksRemoveTheirContainers(t *testing.T) {
	t.Parallel()
	server := withoutReaper(t)
	for name, test := range map[string]func(s scene, a, b coord.Session){
		"alone": func(s scene, a, _ coord.Session) {
			s.forEachOrder(50, 1, func(order int) error { return s.lockOnce(a, fmt.Sprint("/orders/", order, "/lock")) })
			s.wantAtMost(firstOrders)
		},
		"in batches": func(s scene, a, _ coord.Session) {
			formats := []string{"/%d", "/orders/%d", "/orders/%d/lock"}
			s.forEachOrder(3000, 128, func(order int) error { return s.lockOnce(a, fmt.Sprintf(formats[order%len(formats)], order)) })
			s.wantAtMost(100)
		},
		"below the root": func(s scene, a, _ coord.Session) {
			s.forEachOrder(150, 1, func(order int) error { return s.lockOnce(a, fmt.Sprint("/", order, "/lock")) })
			s.wantAtMost(31)
		},
		"but none that others may share": func(s scene, a, _ coord.Session) {
			s.forEachOrder(10, 1, func(order int) error { return s.lockOnce(a, fmt.Sprint("/", order)) })
			s.forEachOrder(2, 1, func(int) error { return s.lockOnce(a, "/app/locks/x") })
			s.forEachOrder(10, 1, func(order int) error { return s.lockOnce(a, fmt.Sprint("/app/orders/", order)) })
			s.Must(s.lockOnce(a, "/app/jobs/x"))
			nodes := slices.Sorted(slices.Values(s.below(s.ZooKeeperClient(), "")))
			fixture.Equal(s, "the nodes", fmt.Sprint(nodes), "[/app /app/jobs /app/locks /app/locks/x /app/orders]")
		},
		"that share an order": func(s scene, a, _ coord.Session) {
			for order := range 30 {
				pay, ship := s.Lock(a, fmt.Sprint("/orders/", order, "/pay")), s.Lock(a, fmt.Sprint("/orders/", order, "/ship"))
				s.Must(errors.Join(pay.Release(), ship.Release()))
			}
			s.wantAtMost(firstOrders)
		},
		"after a failed TryLock": func(s scene, a, b coord.Session) {
			for order := range 30 {
				path := fmt.Sprint("/orders/", order, "/lock")
				hold := s.Lock(a, path)
				s.WantErr(fixture.ErrOf(b.Mutex(path).TryLock(s.Ctx)), coord.ErrLocked)
				s.AwaitLine(a.Mutex(path), 1)
				s.Must(hold.Release())
			}
			s.wantAtMost(firstOrders)
		},
		"after a hand-off":                  func(s scene, a, b coord.Session) { s.handOffOrders(a, b) },
		"after a hand-off within a session": func(s scene, a, _ coord.Session) { s.handOffOrders(a, a) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, server)
			test(s, s.Open(), s.Open())
		})
	}
	t.Run("and no other node", func(t *testing.T) {
		t.Parallel()
		releasesSpareOtherNodes(newScene(t, server))
	})
	t.Run("unless the reaper may have listed them", func(t *testing.T) {
		t.Parallel()
		s := newScene(t, server)
		s.lockAndClose("/emptied")
		s.handOff(s.Open(), s.Open(), "/emptied")
		fixture.Equal(t, "the nodes", fmt.Sprint(s.below(s.ZooKeeperClient(), "")), "[/emptied]")
	})
}

func (s scene) handOffOrders(from, to coord.Session) {
	s.Helper()
	for order := range 30 {
		s.handOff(from, to, fmt.Sprint("/orders/", order, "/lock"))
	}
	s.wantAtMost(firstOrders)
}

func (s scene) handOff(from, to coord.Session, path string) {
	s.Helper()
	hold, next := s.Lock(from, path), make(chan coord.Hold, 1)
	s.Go(func() {
		if hold, err := to.Mutex(path).Lock(s.Ctx); err == nil {
			next <- hold
		}
	})
	s.AwaitLine(from.Mutex(path), 2)
	s.Must(hold.Release())
	s.Must(fixture.Receive(s.Fixture, next, "the hand-off").Release())
}

func releasesSpareOtherNodes(s scene) {
	session, client := s.Open(), s.ZooKeeperClient()
	nodes := session.Nodes()
	s.Must(fixture.ErrOf(nodes.Create(s.Ctx, "/ours", nil)))
	s.Must(fixture.ErrOf(client.Create(s.Namespace+"/theirs", nil, 0, anyone)))
	s.Must(fixture.ErrOf(client.CreateContainer(s.Namespace+"/their-container", nil, zk.FlagContainer, anyone)))
	for _, path := range []string{"/ours", "/theirs", "/their-container"} {
		s.handOff(s.Open(), s.Open(), path)
	}

	// After so many paths, the session would remove /written-above too.
	s.forEachOrder(32, 1, func(order int) error { return s.lockOnce(session, fmt.Sprint("/", order)) })
	var holds []coord.Hold
	for _, path := range []string{"/pinned", "/written", "/written-above/lock", "/parent", "/replaced", "/stock"} {
		holds = append(holds, s.Lock(session, path))
	}
	s.set(nodes, "/pinned")
	s.Must(fixture.ErrOf(client.Set(s.Namespace+"/written", nil, 0)))
	s.Must(fixture.ErrOf(client.Set(s.Namespace+"/written-above", []byte("data"), 0)))
	s.Must(fixture.ErrOf(nodes.Create(s.Ctx, "/parent/child", nil)))
	s.Must(client.Delete(s.Entries("/replaced")[0].Key, -1))
	s.Must(client.Delete(s.Namespace+"/replaced", -1))
	s.Must(fixture.ErrOf(client.Create(s.Namespace+"/replaced", nil, 0, anyone)))
	stock, locked := zk.NewLock(client, s.Namespace+"/stock", anyone), make(chan error, 1)
	s.Go(func() { locked <- stock.Lock() })
	s.AwaitEntries("/stock", 2)

	s.forEachOrder(len(holds), len(holds), func(i int) error {
		if err := holds[i].Release(); !errors.Is(err, coord.ErrLost) {
			return err
		}
		return nil
	})
	s.Must(fixture.Receive(s.Fixture, locked, "the stock lock"))
	s.Must(stock.Unlock())
	got := s.below(s.ZooKeeperClient(), "")
	slices.Sort(got)
	fixture.Equal(s, "the nodes", fmt.Sprint(got),
		"[/ours /parent /parent/child /pinned /pinned/_coord_keep__2147483647 /replaced /stock /their-container /theirs /written /written-above]")
}

// Without batches, a lock on a path that exists takes two writes.
func TestWrongGuessesStayCheap(t *testing.T) {
	t.Parallel()
	const users, locks, callers = 200, 2000, 64
	for name, c := range map[string]struct {
		format        string
		newEvery      int // one lock in so many is on a new path
		writesPerLock int
	}{
		"paths that exist":          {"/users/%d", 0, 1},
		"parents that exist":        {"/users/%d/lock", 0, 1},
		"some new paths among them": {"/users/%d", 10, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
			proxy := fixture.Proxy(t, s.Server.Addr())
			proxy.Delay(10 * time.Millisecond) // so that calls wait together, however slow the machine is
			nodes := s.Open().Nodes()
			s.forEachOrder(users, 16, func(user int) error {
				return fixture.ErrOf(nodes.Create(s.Ctx, fmt.Sprint("/users/", user), []byte("data"), coord.CreateParents))
			})
			var writes atomic.Int64
			session := s.OpenTapped(proxy.Addr(), func(conn net.Conn, op fixture.Op, frame []byte) (int, error) {
				if (op == fixture.OpCreate || op == fixture.OpDelete || op == fixture.OpMulti) && bytes.Contains(frame, []byte("/users/")) {
					writes.Add(1)
				}
				return conn.Write(frame)
			})
			s.forEachOrder(locks, callers, func(i int) error {
				if c.newEvery > 0 && i%c.newEvery == 0 {
					return s.lockOnce(session, fmt.Sprintf(c.format, users+i))
				}
				return s.lockOnce(session, fmt.Sprintf(c.format, i%users))
			})
			if got := int(writes.Load()); got > c.writesPerLock*locks {
				t.Errorf("%d locks took %d writes, want %d each at most", locks, got, c.writesPerLock)
			}
		})
	}
}

// A server that lags behind a join would report the entries ahead of it as gone.
func TestAReconnectNamesTheZxidOfTheLatestJoin(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	proxy, named := fixture.Proxy(t, s.Server.Addr()), make(chan uint64, 1)
	session := s.OpenTapped(proxy.Addr(), func(conn net.Conn, op fixture.Op, frame []byte) (int, error) {
		// A handshake has the high half of a zxid in the place of an opcode.
		if op == 0 && slices.Max(frame[20:28]) != 0 {
			select {
			case named <- binary.BigEndian.Uint64(frame[8:]):
			default:
			}
		}
		return conn.Write(frame)
	})
	token := s.Lock(session, "/lock").Token()
	proxy.Reset()
	if zxid := fixture.Receive(s.Fixture, named, "the next handshake"); zxid < token {
		t.Errorf("the handshake names the zxid %d, and the join had %d", zxid, token)
	}
}
