//go:build unix

package moves

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/recipes/barrier"
	"github.com/coord/coord/recipes/counter"
	"github.com/coord/coord/recipes/group"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/recipes/semaphore"
	"github.com/coord/coord/rig/history"
)

// Each kind of event but the last three is also the path of what it happens to.
const (
	led      = "/leader"
	lockedA  = "/locks/a"
	lockedB  = "/locks/b"
	admitted = "/semaphore"
	counted  = "/counter"
	queued   = "/queues/busy"
	stored   = "/queues/untouched" // nobody takes from it until the end
	passed   = "/barrier"
	joined   = "/group"
	taken    = "taken"
	stepped  = "stepped"
	gaveUp   = "gave up"
)

const (
	permits = 2
	fenced  = "/fenced" // the holders of lockedA write it
)

// An event is something that a process has done.
type event struct {
	history.Hold
	Kind   string
	Text   string // an item, a step or an error
	Value  int64  // the counter's
	Unsure bool   // the write may not have been applied
}

// A worker uses one of each recipe until its input ends.
type worker struct {
	coord.Session
	name string
	stop context.Context
}

func work(url, name string) error {
	session, err := coord.Open(atShortNotice(context.Background()), url, coord.WithRetryPolicy(coord.RetryForever(20*time.Millisecond)))
	if err != nil {
		return err
	}
	defer session.Close()
	input, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	jobs, running := errgroup.WithContext(input)
	w := &worker{session, name, running}
	for _, job := range []func() error{
		w.lead, w.lock(lockedA), w.lock(lockedB), w.takePermits, w.count, w.put(queued), w.put(stored), w.take, w.waitAtBarrier, w.stayInGroup,
	} {
		jobs.Go(func() error {
			if err := job(); err != nil && !errors.Is(err, context.Canceled) {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	return jobs.Wait()
}

// repeat runs step at an easy pace, so that many workers fit on a small machine.
func (w *worker) repeat(step func() error) error {
	for w.stop.Err() == nil {
		if err := step(); err != nil {
			return err
		}
		rest(w.stop, 150*time.Millisecond)
	}
	return nil
}

func rest(ctx context.Context, upTo time.Duration) {
	select {
	case <-time.After(rand.N(upTo)):
	case <-ctx.Done():
	}
}

// hold takes something, and works under it. A hold that is lost is used a little longer, as
// its Deadline allows.
func (w *worker) hold(kind string, take func(context.Context) (coord.Hold, error)) error {
	e := event{Kind: kind}
	e.Asked = now()
	hold, err := take(w.stop)
	if err != nil {
		return err
	}
	e.Token, e.Got, e.Seen = hold.Token(), now(), e.Asked
	look := func() {
		if at := now(); time.Now().Before(hold.Deadline()) {
			e.Seen = at
		}
	}
	if look(); kind == lockedA {
		e.WriteFrom = now()
		e.Version, err = w.Nodes().Set(w.stop, fenced, nil, coord.IfHeld(hold))
		if e.WriteTo = now(); driverr.Is(err, coord.ErrLost, coord.ErrUnknownOutcome) {
			err = nil
		}
	}
	if rest(hold.Context(), 100*time.Millisecond); hold.Err() != nil {
		rest(w.stop, 300*time.Millisecond)
	}
	look()
	_ = hold.Release()
	e.Released = now()
	tell(e)
	return err
}

func (w *worker) lead() error {
	latch, err := coord.NewLeaderLatch(w, led, coord.LatchConfig{ID: w.name, RideOutSuspension: true})
	if err != nil {
		return err
	}
	defer latch.Close()
	for err == nil { // A term begins by itself, so there is no rest between two.
		err = w.hold(led, latch.Await)
	}
	return err
}

func (w *worker) lock(path string) func() error {
	return func() error { return w.repeat(func() error { return w.hold(path, w.Mutex(path).Lock) }) }
}

func (w *worker) takePermits() error {
	s, err := semaphore.New(w, admitted, permits)
	if err != nil {
		return err
	}
	return w.repeat(func() error {
		return w.hold(admitted, func(ctx context.Context) (coord.Hold, error) { return s.Acquire(ctx, 1) })
	})
}

// write tells of a write, unless it surely failed.
func write(e event, call func(*event) error) error {
	e.WriteFrom = now()
	err := call(&e)
	if e.WriteTo, e.Unsure = now(), errors.Is(err, coord.ErrUnknownOutcome); err != nil && !e.Unsure {
		return err
	}
	tell(e)
	return nil
}

func (w *worker) count() error {
	c, err := counter.New[int64](w, counted)
	if err != nil {
		return err
	}
	return w.repeat(func() error {
		return write(event{Kind: counted}, func(e *event) (err error) {
			e.Value, err = c.Add(w.stop, 1)
			return err
		})
	})
}

func (w *worker) put(path string) func() error {
	return func() error {
		q, err := queue.NewFIFO(w, path)
		if err != nil {
			return err
		}
		n := 0
		return w.repeat(func() error {
			n++
			return write(event{Kind: path, Text: fmt.Sprint(w.name, "-", n)}, func(e *event) error { return q.Put(w.stop, []byte(e.Text)) })
		})
	}
}

func (w *worker) take() error {
	q, err := queue.NewFIFO(w, queued)
	if err != nil {
		return err
	}
	return w.repeat(func() error {
		e := event{Kind: taken}
		e.Asked = now()
		item, err := q.Take(w.stop)
		if err != nil {
			return err
		}
		defer item.Release()
		e.Token, e.Text = item.Token(), string(item.Data)
		rest(item.Context(), 50*time.Millisecond)
		e.Unsure = item.Ack(w.stop) != nil
		e.Released = now()
		tell(e)
		return nil
	})
}

func (w *worker) waitAtBarrier() error {
	b, err := barrier.New(w, passed)
	if err == nil {
		err = b.Wait(w.stop)
	}
	if err == nil {
		tell(event{Kind: passed})
	}
	return err
}

func (w *worker) stayInGroup() error {
	g, err := group.New(w, joined)
	if err != nil {
		return err
	}
	member, err := g.Join(w.stop, w.name, nil)
	if err != nil {
		return err
	}
	<-w.stop.Done()
	return member.Close()
}
