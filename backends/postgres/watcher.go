package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// linger is how long a channel is kept after its last watch, since the next is seldom far off.
const linger = 5 * time.Second

// A watcher tells a lease's watches of changes. It has a link of its own while there are any,
// or else polls on the links of work.
type watcher struct {
	conn   *conn
	salt   []byte
	needed wait.Bell // rings when a channel has been added

	mu        sync.Mutex
	channels  map[string]*channel
	added     []string // those that the source has yet to be told of
	sweptAt   time.Time
	ended     bool
	interrupt context.CancelFunc // ends the wait for changes
	breakLink context.CancelFunc
}

// A channel has the watches of one topic of one key.
type channel struct {
	watches map[*watch]struct{}
	usedAt  time.Time
	tuned   chan struct{} // closed once no change can be missed
}

type watch struct {
	hear func(change)
	end  context.CancelCauseFunc
}

// A source brings the changes on some channels, with no gap.
type source interface {
	// tune also shows that the link still works.
	tune(ctx context.Context, add, drop []string) error
	// relay reports changes until the round is over. Only the end of ctx may cost the link.
	relay(ctx, round context.Context, report func(channel string, c change) (watched bool)) error
}

func newWatcher(c *conn, salt []byte) *watcher {
	return &watcher{conn: c, salt: salt, needed: make(wait.Bell, 1), channels: map[string]*channel{}, interrupt: func() {}, breakLink: func() {}}
}

// signal returns a Signal for the first change of a topic that is wanted.
func (w *watcher) signal(ctx context.Context, t topic, key []byte, wanted func(change) bool) (driver.Signal, error) {
	ctx, fire := context.WithCancel(ctx)
	watching, err := w.watch(ctx, t, key, func(c change) {
		if wanted(c) {
			fire()
		}
	})
	if err != nil {
		fire()
		return nil, err
	}
	return watching.Done(), nil
}

// watch calls hear, which must not block, with each later change of a topic and perhaps some
// earlier ones. The context that it returns ends with ctx, or as soon as one could be missed.
func (w *watcher) watch(ctx context.Context, t topic, key []byte, hear func(change)) (context.Context, error) {
	watching, end := context.WithCancelCause(ctx)
	this := &watch{end: end, hear: func(c change) {
		if bytes.HasPrefix(c.Key, key) { // Anyone who knows a channel can send on it.
			hear(c)
		}
	}}
	ch := w.add(t.channel(w.salt, key), this)
	context.AfterFunc(watching, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(ch.watches, this)
		ch.usedAt = time.Now()
	})
	if wait.For(watching, ch.tuned) != nil {
		return nil, driver.NotApplied(context.Cause(watching))
	}
	return watching, nil // It may be over already.
}

func (w *watcher) add(name string, this *watch) *channel {
	w.mu.Lock()
	defer w.mu.Unlock()
	ch := w.channels[name]
	if ch == nil {
		ch = &channel{watches: map[*watch]struct{}{}, tuned: make(chan struct{})}
		if w.ended {
			this.end(driver.ErrLeaseGone)
			return ch
		}
		w.channels[name], w.added = ch, append(w.added, name)
		w.interrupt()
		w.needed.Ring()
	}
	ch.watches[this] = struct{}{}
	return ch
}

// hangUp gives the link up, and so ends every watch.
func (w *watcher) hangUp() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.breakLink()
}

// run serves the watches until ctx ends.
func (w *watcher) run(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-w.needed:
			began := time.Now()
			if err := w.serve(ctx); err != nil {
				w.endWatches(driver.NotApplied(fmt.Errorf("watch for changes: %w", err)), false)
				if failures++; time.Since(began) > w.conn.maxBackoff() {
					failures = 0
				}
				_ = wait.Sleep(ctx, w.conn.backoff(failures)) // Each of thousands of watches would ask for a dial.
			}
		}
	}
	w.endWatches(driver.ErrLeaseGone, true)
}

func (w *watcher) endWatches(cause error, forGood bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, ch := range w.channels {
		for this := range ch.watches {
			this.end(cause)
		}
	}
	w.channels, w.added, w.ended = map[string]*channel{}, nil, forGood
}

// serve uses one link, until that fails or no channel is left.
func (w *watcher) serve(ctx context.Context) error {
	ctx, breakLink := context.WithCancel(ctx)
	defer breakLink()
	w.mu.Lock()
	w.breakLink = breakLink
	unneeded := len(w.channels) == 0
	w.mu.Unlock()
	if unneeded {
		return nil
	}

	var standIn *poller
	k, err := w.dial(ctx)
	if errors.Is(err, driver.ErrUnavailable) && ctx.Err() == nil && w.conn.work.connected() {
		w.conn.log.Debug("coord: no connection for watches; polling until there is one", slog.Any("error", err))
		if standIn, err = w.conn.newPoller(ctx, nil, w.salt); err == nil {
			k, err = w.pollUntilLink(ctx, standIn)
		}
	}
	if k == nil {
		return err
	}
	defer k.close()
	src, err := w.open(ctx, k, standIn)
	if err == nil {
		err = w.follow(ctx, src)
	}
	return translate(err)
}

func (w *watcher) dial(ctx context.Context) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, w.conn.patience())
	defer cancel()
	return w.conn.dialForWatches(ctx)
}

// pollUntilLink serves the watches until a dial succeeds. It returns no link if they end first.
func (w *watcher) pollUntilLink(ctx context.Context, standIn *poller) (k *link, err error) {
	polling, stop := context.WithCancel(ctx)
	var dialing sync.WaitGroup
	dialing.Go(func() {
		defer stop()
		for k == nil && wait.Sleep(polling, linger/2+rand.N(linger)) == nil {
			k, _ = w.dial(polling)
		}
	})
	err = w.follow(polling, standIn)
	stop()
	dialing.Wait()
	if k != nil {
		return k, nil
	}
	return nil, err
}

// open returns a link's source. That takes over the channels of any stand-in, with no gap.
func (w *watcher) open(ctx context.Context, k *link, standIn *poller) (source, error) {
	ctx, cancel := context.WithTimeout(ctx, w.conn.patience())
	defer cancel()
	src, err := w.conn.sourceOn(ctx, k, w.salt)
	if err != nil || standIn == nil {
		return src, err
	}
	w.mu.Lock()
	names := slices.Collect(maps.Keys(w.channels))
	w.mu.Unlock()
	if err := src.tune(ctx, names, nil); err != nil {
		return nil, err
	}
	return src, standIn.poll(ctx, w.report)
}

// follow relays a source's changes, until it fails or no channel is left.
func (w *watcher) follow(ctx context.Context, src source) error {
	for {
		if more, err := w.round(ctx, src); err != nil || !more {
			return err
		}
	}
}

// round tunes the source, and relays changes until it is time to do that again.
func (w *watcher) round(ctx context.Context, src source) (more bool, err error) {
	waiting, interrupt := context.WithTimeout(ctx, min(w.conn.patience(), linger))
	defer interrupt()
	add, drop, more := w.retune(interrupt)
	if !more {
		return false, nil
	}
	tuning, cancel := context.WithTimeout(ctx, w.conn.patience())
	defer cancel()
	if err := src.tune(tuning, add, drop); err != nil {
		return false, err
	}
	w.mu.Lock()
	for _, name := range add {
		close(w.channels[name].tuned)
	}
	w.mu.Unlock()
	if err := src.relay(ctx, waiting, w.report); err != nil {
		return false, err
	}
	return true, ctx.Err()
}

// retune returns the channels that have come and gone, and whether any is left.
func (w *watcher) retune(interrupt context.CancelFunc) (add, drop []string, more bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	add, w.added, w.interrupt = w.added, nil, interrupt
	if time.Since(w.sweptAt) > linger/2 {
		w.sweptAt = time.Now()
		for name, ch := range w.channels {
			if len(ch.watches) == 0 && time.Since(ch.usedAt) > linger && wait.Closed(ch.tuned) {
				delete(w.channels, name)
				drop = append(drop, name)
			}
		}
	}
	return add, drop, len(w.channels) > 0
}

func (w *watcher) report(name string, c change) (watched bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ch := w.channels[name]
	if ch == nil || !wait.Closed(ch.tuned) {
		return false
	}
	for this := range ch.watches {
		this.hear(c)
	}
	return true
}
