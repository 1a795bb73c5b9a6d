package core

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/wait"
)

// childListLinger is how long a feed of children outlasts the last question to it.
const childListLinger = time.Minute

// An Order sorts names, and has no two of them equal. It is comparable.
type Order interface{ Compare(a, b string) int }

// SortedChildren names a list of children. All in a session who name the same share one feed.
type SortedChildren struct {
	Path  string
	Order Order
}

// A childList has a node's children, from a feed that it asks only when it is asked itself.
type childList struct {
	asks chan chan<- driver.Signal // each gets the feed's signal, once names is up to date
	done chan struct{}             // closed when the feed has ended, which sets the next
	err  error

	changes atomic.Uint64 // counts those to names

	mu    sync.Mutex
	names []string
}

// Children returns a node's children in order, at a cost that does not grow with their
// number. All that were created before the call are there, but a delete may show later.
// The list stands still while it is ranged over, so do that quickly.
//
// The error is errors.ErrUnsupported if the backend has no feed of children.
func (s *Session) Children(ctx context.Context, of SortedChildren) (names iter.Seq[string], err error) {
	err = s.retrier(of.Path).run(ctx, func(l *lease) error {
		list, _, err := l.catchUp(ctx, of)
		names = list.all
		return err
	})
	return names, err
}

// FollowChildren yields what Children returns, now and after each change. It rides out
// outages, lost leases and rebuffs. It ends silently with ctx, or after yielding an error.
func (s *Session) FollowChildren(ctx context.Context, of SortedChildren) iter.Seq2[iter.Seq[string], error] {
	return func(yield func(iter.Seq[string], error) bool) {
		open, cancel := Both(ctx, s.ctx)
		defer cancel()
		rider := s.Rider(ctx, of.Path)
		defer rider.Stop()
		var last *childList
		var seen uint64
		for {
			var list *childList
			var more driver.Signal
			err := s.follower(rider).run(ctx, func(l *lease) (err error) {
				list, more, err = l.catchUp(ctx, of)
				return err
			})
			if err != nil {
				if ctx.Err() == nil {
					yield(nil, err)
				}
				return
			}
			rider.Progress()
			changes := list.changes.Load()
			if list == last && changes == seen { // Signals that bring no news must not make this spin.
				_ = wait.Sleep(open, s.backoff(0))
			} else if !yield(list.all, nil) {
				return
			}
			last, seen = list, changes
			select {
			case <-more:
			case <-list.done:
				_ = wait.Sleep(open, s.backoff(0))
			case <-time.After(childListLinger / 2):
			case <-ctx.Done():
				return
			}
		}
	}
}

// catchUp brings a list up to date, and starts its feed if need be.
func (l *lease) catchUp(ctx context.Context, of SortedChildren) (*childList, driver.Signal, error) {
	if !l.abilities.Has(port.HasChildFeeder) {
		return nil, nil, errors.ErrUnsupported
	}
	for {
		list, started, err := l.childList(of)
		if err != nil {
			return nil, nil, transient(err)
		}
		answer := make(chan driver.Signal, 1)
		for asks := list.asks; !wait.Closed(list.done); {
			select {
			case asks <- answer:
				asks = nil
			case more := <-answer:
				return list, more, nil
			case <-list.done:
			case <-ctx.Done():
				return nil, nil, ctx.Err()
			}
		}
		if started { // An older feed may have broken long ago, which is no failure of this call.
			return nil, nil, transient(list.err)
		}
	}
}

func (l *lease) childList(of SortedChildren) (_ *childList, started bool, _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if list := l.children[of]; list != nil || l.ctx.Err() != nil {
		return list, false, context.Cause(l.ctx)
	}
	list := &childList{asks: make(chan chan<- driver.Signal), done: make(chan struct{})}
	l.children[of] = list
	l.mustSpawn(func() {
		list.err = list.serve(l, of)
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.children, of)
		close(list.done)
	})
	return list, true, nil
}

var errFeedIdle = errors.New("nobody has asked for the children")

// serve is the feed's life. Its calls are the lease's, so no asker that gives up can break it.
func (c *childList) serve(l *lease, of SortedChildren) error {
	var feed driver.ChildFeed
	w, err := l.watch(l.ctx, func(ctx context.Context, _ port.Lease) (_ driver.Signal, err error) {
		feed, err = l.port.FeedChildren(ctx, of.Path)
		return nil, err
	})
	if err != nil {
		return err
	}
	defer w.stop()
	for {
		var askers []chan<- driver.Signal
		select {
		case first := <-c.asks:
			askers = append(waitingOn(c.asks), first)
		case <-time.After(childListLinger):
			return errFeedIdle
		case <-w.ctx.Done():
			return context.Cause(w.ctx)
		}
		var changes map[string]bool
		var more driver.Signal
		err := l.call(w.ctx, w.ctx, func(ctx context.Context) (err error) {
			changes, more, err = feed.Changes(ctx)
			return err
		})
		if err != nil {
			return err
		}
		c.apply(changes, of.Order)
		for _, asker := range askers {
			asker <- more
		}
	}
}

// waitingOn receives from all who are blocked in sending.
func waitingOn[T any](c <-chan T) (all []T) {
	for {
		select {
		case next := <-c:
			all = append(all, next)
		default:
			return all
		}
	}
}

func (c *childList) apply(changes map[string]bool, order Order) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var added []string
	for name, there := range changes {
		switch i, known := slices.BinarySearchFunc(c.names, name, order.Compare); {
		case there && !known:
			added = append(added, name)
		case known && !there:
			c.names = slices.Delete(c.names, i, i+1)
			c.changes.Add(1)
		}
	}
	slices.SortFunc(added, order.Compare) // Most then go at the end.
	for _, name := range added {
		i, _ := slices.BinarySearchFunc(c.names, name, order.Compare)
		c.names = slices.Insert(c.names, i, name)
		c.changes.Add(1)
	}
}

func (c *childList) all(yield func(string) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	slices.Values(c.names)(yield)
}
