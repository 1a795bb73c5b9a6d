package locks

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/internal/port"
)

const ruleFlooded = "guarantee 3, told first: renewal, the end of a hold's context, Err and Deadline wait for no other call and no hook"

// The size of one flood. It can be small, because the hook blocks outright:
// whatever waits for the hook stops, on a machine of any speed.
const (
	floodWaiters = 32
	floodWriters = 2
	floodWrites  = 8 // by each writer
)

// holderIsFlooded has two holders, because Err ends a hold that is overdue. Only
// the holder that does not poll shows that the context ends by itself.
func holderIsFlooded(e *stage.Env) {
	names := []string{"polling", "listening"}
	e.Witness()
	e.Together(len(names), func(i int) { holdThroughFloods(e, names[i], i == 0) })
}

func holdThroughFloods(e *stage.Env, name string, pollsWhenCutOff bool) {
	hook := &blockingHook{until: e.Ctx.Done()} // That comes before Close, which waits for hooks.
	c := e.Open(name, coord.WithSessionTimeout(e.Timeout*3/2), coord.WithHook(hook.hear))
	timeout := c.Timeout()
	contested, crowded := stage.Path+"/"+name, "/crowded/"+name
	_, hold := stage.AsMutex.Hold(c, contested, name)
	rival := stage.AsMutex.Queue(e.Witness(), contested, "rival of "+name)
	stage.AsMutex.Hold(e.Witness(), crowded, "ahead of "+name)
	term := lead(c, "/led/"+name)

	// From here on any call on c may block in the hook, so this goroutine makes none.
	e.Logf("%s: the hook blocks", name)
	hook.armed.Store(true)
	polling, stopPolling := context.WithCancel(e.Ctx)
	defer stopPolling()
	p := startPoller(polling, e, hold, timeout/10) // the default stop margin
	cancelHalf := flood(c, crowded, hook)

	// A failed renewal suspends the session and deposes the latch. The next must
	// be sent though the hook has not returned from either event.
	c.Tap.Intercept("Renew", func(ctx context.Context) error {
		if term.Context().Err() == nil {
			return stage.RefuseCall(ctx)
		}
		return nil
	})
	stage.Receive(e, term.Context().Done(), "the latch of "+name+" to step down")
	cancelHalf()
	e.Eventually("the hook of "+name+" to be called", hook.blocked.Load)
	target := time.Now().Add(2 * timeout) // Only a renewal that is sent a timeout from now gets there.
	e.Eventually("the Deadline of "+name+" to move on", func() bool {
		e.Must(context.Cause(hold.Context()), "the hold of "+name+", on a healthy network with its hook blocked")
		return p.deadline.Load().After(target)
	})
	rival.RequireWaiting()

	cancelHalf = flood(c, contested, hook)
	if !pollsWhenCutOff {
		stopPolling()
	}
	c.Drop(faultproxy.Both)
	cancelHalf()
	rival.Await() // The ledger checks that the holder has been told.
	stage.Receive(e, p.done, "Err and Deadline of "+name+" to return while its hook is blocked")
	e.AwaitLoss(hold, "the hold of "+name)
}

// lead returns the term of a latch that steps down when its session is suspended.
func lead(c *stage.Client, path string) coord.Hold {
	e := c.Env
	latch, err := coord.NewLeaderLatch(c, path, coord.LatchConfig{ID: c.Name})
	e.Must(err, "NewLeaderLatch")
	e.Cleanup(func() { _ = latch.Close() })
	term, err := latch.Await(e.Bounded())
	e.Must(err, "Await")
	return term
}

// flood has c write nodes, if it has any, and join the line of a path that is held.
// It returns once the waiters are in line, with a function that cancels half of them.
func flood(c *stage.Client, path string, hook *blockingHook) (cancelHalf func()) {
	e := c.Env
	want := len(e.Line(path)) + floodWaiters
	e.Logf("%s: floods %s", c.Name, path)
	fickle, cancelHalf := context.WithCancel(e.Ctx)
	for i := range floodWaiters {
		ctx := []context.Context{e.Ctx, fickle}[i%2]
		e.Spawn(func() { e.WantErr(stage.ErrOf(c.Mutex(path).Lock(ctx)), context.Canceled, "Lock behind a holder") })
	}
	if c.Tap.Has(port.HasNodes) {
		for range floodWriters {
			e.Spawn(func() { writeNodes(c) })
		}
	}
	// A waiter that has to retry blocks in the hook, and may never join.
	e.Eventually(fmt.Sprintf("%d waiters to join the line of %s", floodWaiters, path), func() bool {
		return hook.retried.Load() || len(e.Line(path)) >= want
	})
	return cancelHalf
}

// writeNodes spreads its writes over a session timeout, so that they meet renewals.
func writeNodes(c *stage.Client) {
	e := c.Env
	for range floodWrites {
		_, err := c.Nodes().Create(e.Ctx, "/"+stage.NewID(), make([]byte, 1024))
		if !errors.Is(err, coord.ErrUnknownOutcome) {
			e.Must(err, "creating a node")
		}
		e.Sleep(e.Timeout / floodWrites)
	}
}

// A blockingHook, once armed, does not return from the events that a flood or a
// fault causes.
type blockingHook struct {
	until   <-chan struct{}
	armed   atomic.Bool
	blocked atomic.Bool // in some event
	retried atomic.Bool // in an EventRetry
}

func (h *blockingHook) hear(_ context.Context, event coord.Event) {
	if !h.armed.Load() {
		return
	}
	switch event.Kind {
	case coord.EventRetry:
		h.retried.Store(true)
	case coord.EventGaveUp, coord.EventLost, coord.EventDeposed, coord.EventState:
	default:
		return
	}
	h.blocked.Store(true)
	<-h.until
}

// A poller calls a hold's Err and Deadline again and again, as a careful holder would.
type poller struct {
	deadline atomic.Pointer[time.Time] // the latest
	done     <-chan struct{}           // closed once Err has reported an end, or ctx has ended
}

// startPoller does not pause around the moment at which the hold is due to end, a
// margin before its Deadline. So its call is likely to notice the end before any
// timer of the session does.
func startPoller(ctx context.Context, e *stage.Env, hold coord.Hold, margin time.Duration) *poller {
	pause := e.Timeout / 400
	p := &poller{}
	p.deadline.Store(&time.Time{})
	p.done = e.Spawn(func() {
		for ended := false; !ended && ctx.Err() == nil; {
			ended = hold.Err() != nil
			deadline := hold.Deadline()
			p.deadline.Store(&deadline)
			if time.Until(deadline.Add(-margin)).Abs() > 4*pause {
				e.Sleep(pause)
			}
		}
	})
	return p
}
