package stage

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
)

var errPanicked = fmt.Errorf("%w: the driver panicked", driver.ErrRefused)

// A Tap stands between one session and the driver under test. It catches the
// driver's panics, knows which of its calls hang, and lets a case strike at the
// very moment of a call.
type Tap struct {
	e       *Env
	owner   string
	network *Network

	orderedCalls atomic.Int64 // how many calls of Create and Delete have reached the driver
	leases       atomic.Int64 // how many have been opened; a driver's leases need not be comparable
	detour       atomic.Pointer[Detour]

	mu           sync.Mutex
	newest       driver.Lease
	renewBy      time.Time
	interceptors map[string]*Interceptor
	failing      map[string]bool
}

// An Interceptor runs before each call of a driver method, on the caller's goroutine.
// If it returns an error, the call is not made and fails with that.
type Interceptor func(ctx context.Context) error

// Hang is an interceptor under which calls get no answer.
func Hang(ctx context.Context) error {
	<-ctx.Done()
	return fmt.Errorf("%w: held back by the test", driver.ErrUnavailable)
}

// RefuseCall is an interceptor under which calls fail at once.
func RefuseCall(context.Context) error {
	return fmt.Errorf("%w: refused by the test", driver.ErrUnavailable)
}

// NewTap returns a driver that reaches the backend through n.
func NewTap(e *Env, owner string, n *Network) *Tap {
	return &Tap{e: e, owner: owner, network: n, interceptors: map[string]*Interceptor{}, failing: map[string]bool{}}
}

// Intercept sets the interceptor of a method such as "Join", until it is removed.
// The interceptors of "Join" and "Leave" also run once for a batch that has such a call.
func (t *Tap) Intercept(method string, f Interceptor) (remove func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.interceptors[method] = &f
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.interceptors[method] == &f {
			delete(t.interceptors, method)
		}
	}
}

// Before strikes a fault just before the next call of a method, and then closes
// the channel.
func (t *Tap) Before(method string, strike func()) (struck <-chan struct{}) {
	done := make(chan struct{})
	once := sync.OnceFunc(func() {
		strike()
		close(done)
	})
	t.Intercept(method, func(context.Context) error {
		once()
		return nil
	})
	return done
}

// NewestLease returns the lease that the driver opened last, without the tap.
func (t *Tap) NewestLease() driver.Lease {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.newest
}

// A pendingCall is a driver call that has not returned.
type pendingCall struct {
	name  string
	ctx   context.Context
	since time.Time
}

// overdueCalls describes the calls that should have returned. The caller holds e.mu.
func (e *Env) overdueCalls() string {
	overdue := map[string]bool{}
	for c := range e.calls {
		if (c.ctx.Done() == nil || c.ctx.Err() != nil) && time.Since(c.since) > e.Patience/2 {
			overdue["\nthe driver hangs in "+c.name] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(overdue)), "")
}

// guard runs driver code.
func guard[T any](ctx context.Context, t *Tap, method string, f func(context.Context) (T, error)) (result T, err error) {
	e := t.e
	pending := &pendingCall{fmt.Sprintf("%s, called by %s", method, t.owner), ctx, time.Now()}
	e.mu.Lock()
	e.calls[pending] = struct{}{}
	e.mu.Unlock()
	defer func() {
		if r := recover(); r != nil {
			e.panicked("the driver's "+method, r)
			err = errPanicked
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.calls, pending)
	}()
	return f(ctx)
}

// intercept runs the interceptor of a method, if it has one.
func (t *Tap) intercept(ctx context.Context, method string) error {
	t.mu.Lock()
	interceptor := t.interceptors[method]
	t.mu.Unlock()
	if interceptor == nil {
		return nil
	}
	return (*interceptor)(ctx)
}

// send runs a driver call that goes to a server.
func send[T any](ctx context.Context, t *Tap, method string, f func(context.Context) (T, error)) (result T, err error) {
	defer func() { t.note(ctx, method, err) }()
	if err := t.intercept(ctx, method); err != nil {
		return result, err
	}
	if t.network.pretend == nil {
		return guard(ctx, t, method, f)
	}
	return pretendToSend(ctx, t, method, f)
}

func pretendToSend[T any](ctx context.Context, t *Tap, method string, f func(context.Context) (T, error)) (result T, err error) {
	// A driver must turn away a Create or Delete that a later one has overtaken. It
	// cannot know that of a call which has yet to reach it, so that is done here.
	ordered := method == "Create" || method == "Delete" || method == "Transact"
	before := t.orderedCalls.Load()
	err = t.network.pretend.carry(ctx, func() (err error) {
		if ordered {
			t.orderedCalls.Add(1)
		}
		result, err = guard(ctx, t, method, f)
		return err
	}, func() {
		if !ordered || t.orderedCalls.Load() == before {
			_, _ = guard(t.e.Within(t.e.Timeout/10), t, method, f)
		}
	})
	if err != nil {
		return *new(T), err
	}
	return result, nil
}

// note puts the first of a method's failures in a row on the timeline.
func (t *Tap) note(ctx context.Context, method string, err error) {
	if errors.Is(err, context.Canceled) || method == "AwaitLeave" && ctx.Err() != nil {
		return // The session ended the call itself.
	}
	t.mu.Lock()
	first := err != nil && !t.failing[method]
	t.failing[method] = err != nil
	t.mu.Unlock()
	if first {
		t.e.Logf("%s: driver's %s: %v", t.owner, method, err)
	}
}

// sendOnly is send for a call that has no result.
func sendOnly(ctx context.Context, t *Tap, method string, f func(context.Context) error) error {
	_, err := send(ctx, t, method, func(ctx context.Context) (struct{}, error) { return struct{}{}, f(ctx) })
	return err
}

// sendAt is send for a call that takes only a path.
func sendAt[T any](ctx context.Context, t *Tap, method, path string, f func(context.Context, string) (T, error)) (T, error) {
	return send(ctx, t, method, func(ctx context.Context) (T, error) { return f(ctx, path) })
}

// sendForTwo is send for a call that has two results.
func sendForTwo[A, B any](ctx context.Context, t *Tap, method string, f func(context.Context) (A, B, error)) (A, B, error) {
	type results struct {
		a A
		b B
	}
	r, err := send(ctx, t, method, func(ctx context.Context) (r results, err error) {
		r.a, r.b, err = f(ctx)
		return r, err
	})
	return r.a, r.b, err
}

// Connect adds the harness's settings to the session's.
func (t *Tap) Connect(session driver.Config) (driver.Conn, error) {
	cfg := t.e.Backend.Config
	cfg.Hosts, cfg.Params = slices.Clone(t.network.hosts), maps.Clone(cfg.Params)
	cfg.Namespace, cfg.SessionTimeout, cfg.Logger = session.Namespace, session.SessionTimeout, session.Logger
	conn, err := guard(context.Background(), t, "Connect", func(context.Context) (driver.Conn, error) { return t.e.Backend.Driver.Connect(cfg) })
	if err != nil {
		return nil, err
	}
	return tappedConn{t, conn}, nil
}

type tappedConn struct {
	t    *Tap
	conn driver.Conn
}

func (c tappedConn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	t := c.t
	if t.network.pretend != nil {
		notify = t.network.pretend.relay(notify)
	}
	lease, err := send(ctx, t, "OpenLease", func(ctx context.Context) (driver.Lease, error) { return c.conn.OpenLease(ctx, notify) })
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.newest = lease
	t.leases.Add(1)
	return port.AsDriver(t.around(lease)), nil
}

func (c tappedConn) Close() error {
	_, err := guard(context.Background(), c.t, "Conn.Close", func(context.Context) (struct{}, error) { return struct{}{}, c.conn.Close() })
	return err
}

// NewID returns a random UUID.
func NewID() string {
	var b [16]byte
	rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
