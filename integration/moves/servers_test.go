//go:build unix

package moves

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func fromEachKind(t *testing.T, test func(*scene)) {
	t.Parallel()
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) { test(between(t, kind, testserver.Etcd)) })
}

// rawNodes looks at FROM whatever its signpost says.
func (s *scene) rawNodes() driver.Nodes {
	nodes, _ := driver.As[driver.Nodes](s.OpenLease(s.Server.Addr(), time.Minute))
	return nodes
}

func TestNumbersGoOnThroughTwoMoves(t *testing.T) {
	t.Parallel()
	kinds := testserver.Kinds()
	fixture.OnEach(t, kinds, func(t *testing.T, kind testserver.Kind) {
		s := between(t, kind, kind)
		var last coord.Node
		var token uint64
		var item string
		goOn := func(url string) {
			session := s.OpenURL(url)
			defer session.Close()
			nodes := session.Nodes()
			hold, err := session.Mutex("/job").Lock(s.Ctx)
			s.Must(err)
			if last.Created == 0 {
				s.create(session, "/n", "data")
			}
			node, err := nodes.Get(s.Ctx, "/n")
			s.Must(err)
			if node.Created != last.Created && last.Created != 0 {
				s.WantErr(fixture.ErrOf(nodes.Set(s.Ctx, "/n", nil, coord.IfVersion(last.Version))), coord.ErrBadVersion)
			}
			version, err := nodes.Set(s.Ctx, "/n", node.Data, coord.IfVersion(node.Version), coord.IfHeld(hold))
			s.Must(err)
			next := s.create(session, "/items/n", "", coord.Sequential)
			s.Must(nodes.Delete(s.Ctx, next))
			if hold.Token() <= token || node.Created < last.Created || node.Version < last.Version || version != node.Version+1 || next <= item {
				s.Fatalf("after the token %d, %+v and %s came %d, %+v, the version %d and %s", token, last, item, hold.Token(), node, version, next)
			}
			token, last, item = hold.Token(), node, next
			last.Version = version
		}
		s.Must(fixture.ErrOf(move.RaiseTokens(s.Ctx, move.Side{URL: s.URL()}, 1<<40)))
		goOn(s.URL())
		for range 2 {
			s.start()
			goOn(s.pair())
			s.mustSwitch()
			goOn(s.pair())
			goOn(s.to.URL())
			s = &scene{s.to, between(t, kind, kinds[(slices.Index(kinds, kind)+1)%3]).to}
		}
	})
}

func TestOneServerUnderTwoNamesIsRefused(t *testing.T) {
	fromEachKind(t, func(s *scene) {
		alias := s.newRoute(longTimeout).fromURL
		for to, says := range map[string]string{alias: "the same", strings.Replace(alias, "?", "/inside?", 1): "overlaps"} {
			err := move.New(move.Side{URL: s.URL(longTimeout)}, move.Side{URL: to}).Start(s.Ctx, move.Options{})
			if s.WantErr(err, move.ErrConflict); !strings.Contains(err.Error(), says) {
				s.Errorf("the error is %v", err)
			}
		}
	})
}

func TestALiveTONeedsNoFROM(t *testing.T) {
	fromEachKind(t, func(s *scene) {
		s.start()
		s.mustSwitch()
		r := s.newRoute(longTimeout)
		r.from.Drop(faultproxy.Both)
		s.create(s.OpenURL(r.pair()), "/n", "")
	})
}

func TestATOThatIsDownKeepsNobodyFromWork(t *testing.T) {
	fromEachKind(t, func(s *scene) {
		s.start()
		r := s.newRoute(longTimeout)
		r.to.Drop(faultproxy.Both)
		s.create(s.OpenURL(r.pair()), "/n", "")
		if sessions := s.status().Sessions; len(sessions) != 1 || sessions[0].Ready {
			s.Fatalf("the sessions are %+v", sessions)
		}
		r.to.Heal()
		s.awaitReady(1)
	})
}

// A heldBack driver's writes wait for a cue and are then sent whatever has happened, as those
// of a process that was frozen just before. Its leases are not renewed meanwhile.
type heldBack struct {
	driver.Driver
	host   string
	frozen chan struct{}
	thawed chan struct{}
	sent   chan error
}

func (h *heldBack) Connect(cfg driver.Config) (driver.Conn, error) {
	cfg.Hosts = []string{h.host}
	conn, err := h.Driver.Connect(cfg)
	return heldBackConn{conn, h}, err
}

type heldBackConn struct {
	driver.Conn
	h *heldBack
}

func (c heldBackConn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	l, err := c.Conn.OpenLease(ctx, notify)
	if err != nil {
		return nil, err
	}
	held := heldBackLease{Lease: l, h: c.h}
	held.Nodes, _ = driver.As[driver.Nodes](l)
	held.transactor, _ = driver.As[driver.Transactor](l)
	return held, nil
}

type heldBackLease struct {
	driver.Lease
	driver.Nodes
	transactor driver.Transactor
	h          *heldBack
}

func (l heldBackLease) Unwrap() driver.Lease { return l.Lease }

func (h *heldBack) send(write func(context.Context) error) error {
	h.frozen <- struct{}{}
	<-h.thawed
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	err := write(ctx)
	h.sent <- err
	return err
}

func (l heldBackLease) Set(_ context.Context, path string, data []byte, cond driver.Condition) (version int64, err error) {
	return version, l.h.send(func(ctx context.Context) error { return fixture.ErrOf(l.Nodes.Set(ctx, path, data, cond)) })
}

func (l heldBackLease) Delete(_ context.Context, path string, cond driver.Condition) error {
	return l.h.send(func(ctx context.Context) error { return l.Nodes.Delete(ctx, path, cond) })
}

func (l heldBackLease) Create(_ context.Context, path string, req driver.CreateRequest) (string, error) {
	return path, l.h.send(func(ctx context.Context) error { return fixture.ErrOf(l.Nodes.Create(ctx, path, req)) })
}

func (l heldBackLease) Transact(_ context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
	return make([]driver.StepResult, len(steps)), l.h.send(func(ctx context.Context) error {
		return fixture.ErrOf(l.transactor.Transact(ctx, steps, guards))
	})
}

func TestNoWriteSlipsThroughToFROM(t *testing.T) {
	fromEachKind(t, func(s *scene) {
		plain := s.Open()
		for _, path := range []string{"/set", "/deleted", "/in-txn"} {
			s.create(plain, path, "before")
		}
		s.Must(plain.Close())
		s.start()

		const writes = 4
		backend, _ := driver.Lookup(s.Server.Kind().Scheme())
		h := &heldBack{backend, s.Server.Addr(), make(chan struct{}, writes), make(chan struct{}), make(chan error, writes)}
		m := move.New(move.Side{Driver: h, Namespace: s.Namespace, SessionTimeout: 4 * time.Second}, move.Side{URL: s.to.URL(longTimeout)})
		session, err := coord.OpenDriver(s.Ctx, m.Driver())
		s.Must(err)
		defer session.Close()
		s.awaitReady(1)
		nodes, results := session.Nodes(), make(chan error, writes)
		var txn coord.Txn
		txn.Set("/in-txn", []byte("late"))
		s.Go(func() { results <- fixture.ErrOf(nodes.Set(s.Ctx, "/set", []byte("late"))) })
		s.Go(func() { results <- nodes.Delete(s.Ctx, "/deleted") })
		s.Go(func() { results <- fixture.ErrOf(nodes.Create(s.Ctx, "/created", nil)) })
		s.Go(func() { results <- fixture.ErrOf(nodes.Transact(s.Ctx, txn)) })
		for range writes {
			fixture.Receive(s.Fixture, h.frozen, "a write")
		}

		s.mustSwitch()
		close(h.thawed)
		for range writes {
			if fixture.Receive(s.Fixture, h.sent, "a late write") == nil {
				s.Error("FROM has taken a write after the switch")
			}
		}
		for range writes {
			s.Must(fixture.Receive(s.Fixture, results, "a write's result")) // Each is made again, on TO.
		}
		onFrom, err := s.rawNodes().Children(s.Ctx, "/")
		s.Must(err)
		onTo, err := nodes.Children(s.Ctx, "/")
		if s.Must(err); len(onFrom) != 3 || slices.Contains(onFrom, "created") || !slices.Equal(onTo, []string{"created", "in-txn", "set"}) {
			s.Errorf("FROM has %q, and TO %q", onFrom, onTo)
		}
	})
}

func TestALeaseEndsWithItsPass(t *testing.T) {
	fromEachKind(t, func(s *scene) {
		s.start()
		hold, err := s.OpenURL(s.pair()).Mutex("/job").Lock(s.Ctx)
		s.Must(err)
		const passes = "/_coord/passes"
		operator := s.OpenLease(s.Server.Addr(), time.Minute)
		line, err := operator.List(s.Ctx, passes, 1)
		s.Must(err)
		evictor, _ := driver.As[driver.Evictor](operator)
		s.Must(evictor.Evict(s.Ctx, passes, line[0]))
		fixture.Receive(s.Fixture, hold.Context().Done(), "the hold's end")
	})
}

func TestTheParentsOfZooKeepersLocksStayBehind(t *testing.T) {
	t.Parallel()
	s := between(t, testserver.ZooKeeper, testserver.Etcd)
	plain := s.Open()
	s.create(plain, "/blank", "")
	s.Must(plain.Close())
	s.start()
	session := s.OpenURL(s.pair())
	for _, path := range []string{"/blank", "/orders/1/lock"} {
		hold, err := session.Mutex(path).Lock(s.Ctx)
		s.Must(err)
		context.AfterFunc(hold.Context(), func() { _ = hold.Release() })
	}
	s.mustSwitch()
	children, err := session.Nodes().Children(s.Ctx, "/")
	if s.Must(err); !slices.Equal(children, []string{"blank"}) {
		t.Errorf("TO has %q", children)
	}
}

func TestZooKeeperCountsASequenceUp(t *testing.T) {
	t.Parallel()
	s := between(t, testserver.Etcd, testserver.ZooKeeper)
	const far = 5000
	s.Must(fixture.ErrOf(s.rawNodes().Create(s.Ctx, "/queue", driver.CreateRequest{})))
	copier, _ := driver.As[driver.Copier](s.OpenLease(s.Server.Addr(), time.Minute))
	s.Must(fixture.ErrOf(copier.RaiseSequence(s.Ctx, 0, "/queue", far)))

	tooFar := move.Options{MaxSkip: far - 1}
	if err, ok := errors.AsType[*move.SequenceError](s.move().Start(s.Ctx, tooFar)); !ok || err.Path != "/queue" || err.Sequence != far {
		t.Fatalf("Start gave %v", err)
	}
	s.start()
	s.WantErr(fixture.ErrOf(s.move().Switch(s.Ctx, tooFar)), move.ErrConflict)
	s.mustSwitch()
	if made := s.create(s.to.Open(), "/queue/", "", coord.Sequential); made != fmt.Sprintf("/queue/%010d", far) {
		t.Errorf("the sequence went on with %s", made)
	}
}

func TestNodesThatCannotBeCopiedAreNamed(t *testing.T) {
	fromEachKind(t, func(s *scene) {
		raw := s.rawNodes()
		for path, data := range map[string][]byte{"/large": make([]byte, coord.MaxDataSize+1), "/ spaced": nil} {
			s.Must(fixture.ErrOf(raw.Create(s.Ctx, path, driver.CreateRequest{Data: data})))
			err := s.move().Start(s.Ctx, move.Options{})
			if s.WantErr(err, move.ErrConflict); !strings.Contains(err.Error(), path) {
				s.Errorf("the error is %v", err)
			}
			s.Must(raw.Delete(s.Ctx, path, driver.Condition{Version: driver.AnyVersion}))
		}
	})
}

// An account makes its nodes private, and the fleet must not be shut out of the move's.
func TestAnOperatorsAccountShutsNobodyOutOfZooKeeper(t *testing.T) {
	t.Parallel()
	s := between(t, testserver.ZooKeeper, testserver.Etcd)
	plain := s.Open()
	s.create(plain, "/n", "")
	s.Must(plain.Close())
	m, err := move.Parse(strings.Replace(s.pair(), "://", "://operator:secret@", 1))
	s.Must(err)
	s.Must(m.Start(s.Ctx, move.Options{}))
	session := s.OpenURL(s.pair())
	s.create(session, "/before", "")
	during := make(chan error, 1)
	open := sync.OnceFunc(func() { s.Go(func() { during <- fixture.ErrOf(session.Mutex("/job").Lock(s.Ctx)) }) })
	s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{Progress: func(p move.Progress) {
		if p.Phase == move.CatchingUp {
			open()
		}
	}})))
	s.Must(fixture.Receive(s.Fixture, during, "a lock that was asked for in the pause"))
}

func TestStatusNeedsOnlyTheSideInUse(t *testing.T) {
	t.Parallel()
	s := between(t, testserver.Etcd, testserver.ZooKeeper)
	r := s.newRoute(longTimeout + "&connect_timeout=1h")
	m, err := move.Parse(r.pair())
	s.Must(err)
	s.Must(m.Start(s.Ctx, move.Options{}))
	r.to.Drop(faultproxy.Both)
	status, err := m.Status(s.Ctx)
	if s.Must(err); status.Stage != move.Started || !errors.Is(status.ToErr, coord.ErrUnavailable) {
		t.Errorf("with TO silent the status is %+v", status)
	}
	r.to.Heal()
	s.mustSwitch()
	r.from.Drop(faultproxy.Both)
	if status, err = m.Status(s.Ctx); err != nil || status.Stage != move.Switched {
		t.Errorf("with FROM silent the status is %+v, with the error %v", status, err)
	}
}
