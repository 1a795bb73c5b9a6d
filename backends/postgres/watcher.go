package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// linger is how long a channel is kept after its last watch, since the next is seldom far off.
const linger = 5 * time.Second

var errRestarted = errors.New("the watches have begun again")

// A watcher tells a session's watches of changes. It listens or polls on the link for work.
type watcher struct {
	conn   *conn
	needed wait.Bell // rings when a channel has been added

	mu        sync.Mutex
	salt      []byte // of the latest lease
	channels  map[string]*channel
	added     []string // those that the source has yet to be told of
	sweptAt   time.Time
	interrupt context.CancelFunc // ends the wait for changes
	giveUp    context.CancelCauseFunc
}

// A channel has the watches of one topic of one key.
type channel struct {
	// watches are filed by the key of their line if the channel is an inbox, and else all together.
	watches map[string]map[*watch]struct{}
	inbox   bool
	line    []byte // the key, once the whole of a line has been watched
	usedAt  time.Time
	tuned   chan struct{} // closed once no change can be missed
}

func (ch *channel) file(key []byte) string {
	if ch.inbox {
		return string(key)
	}
	return ""
}

// A source brings the changes on some channels, with no gap.
type source interface {
	tune(ctx context.Context, add, drop []string) error
	// relay reports changes until the round is over.
	relay(ctx, round context.Context) error
	close()
}

func newWatcher(c *conn) *watcher {
	return &watcher{conn: c, needed: make(wait.Bell, 1), channels: map[string]*channel{}, interrupt: func() {}, giveUp: func(error) {}}
}

// add sets the watch's channel.
func (w *watcher) add(this *watch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := this.subject
	ch := w.channels[s.channel]
	if ch == nil {
		ch = &channel{watches: map[string]map[*watch]struct{}{}, inbox: s.topic == inboxTopic, tuned: make(chan struct{})}
		w.channels[s.channel], w.added = ch, append(w.added, s.channel)
		w.interrupt()
		w.needed.Ring()
	}
	if s.topic == lineTopic && !s.entries {
		ch.line = s.key
	}
	file := ch.file(s.key)
	if ch.watches[file] == nil {
		ch.watches[file] = map[*watch]struct{}{}
	}
	ch.watches[file][this], this.channel = struct{}{}, ch
}

func (w *watcher) remove(this *watch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ch := this.channel
	file := ch.file(this.subject.key)
	if delete(ch.watches[file], this); len(ch.watches[file]) == 0 {
		delete(ch.watches, file)
	}
	ch.usedAt = time.Now()
}

// lines returns the tuned channels on which whole lines are watched, and their keys.
func (w *watcher) lines() (channels map[*channel]bool, keys [][]byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	channels = map[*channel]bool{}
	for _, ch := range w.channels {
		if ch.line != nil && wait.Closed(ch.tuned) {
			channels[ch], keys = true, append(keys, ch.line)
		}
	}
	return channels, keys
}

// useSalt takes the salt of a new lease.
func (w *watcher) useSalt(salt []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if string(salt) != string(w.salt) {
		w.salt = salt
		w.giveUp(errRestarted)
	}
}

// restart gives the source up, and so ends every watch that is under way.
func (w *watcher) restart() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.giveUp(errRestarted)
}

// run serves the watches until ctx ends.
func (w *watcher) run(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-w.needed:
			began := time.Now()
			if err := w.serve(ctx); err != nil {
				w.endWatches(driver.NotApplied(fmt.Errorf("watch for changes: %w", err)))
				if failures++; time.Since(began) > w.conn.maxBackoff() {
					failures = 0
				}
				_ = wait.Sleep(ctx, w.conn.backoff(failures)) // Each of thousands of watches would ask for a dial.
			}
		}
	}
}

func (w *watcher) endWatches(cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, ch := range w.channels {
		for _, watches := range ch.watches {
			for this := range watches {
				this.end(cause)
			}
		}
	}
	w.channels, w.added = map[string]*channel{}, nil
}

// serve uses one source, until that fails or no channel is left.
func (w *watcher) serve(ctx context.Context) error {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	w.mu.Lock()
	w.giveUp = giveUp
	salt, more := w.salt, len(w.channels) > 0
	w.mu.Unlock()
	if !more {
		return nil
	}
	src, err := w.open(ctx, salt)
	if err == nil {
		defer src.close()
	}
	for more && err == nil {
		more, err = w.round(ctx, src)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// round tunes the source, and relays changes until it is time to do that again.
func (w *watcher) round(ctx context.Context, src source) (more bool, err error) {
	waiting, interrupt := context.WithTimeout(ctx, linger)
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
	if err := src.relay(ctx, waiting); err != nil {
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
	for this := range ch.watches[ch.file(c.Key)] {
		this.hear(c)
	}
	return true
}
