package consul

import (
	"context"
	"errors"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/longlines"
)

// A session with many holds in one line, such as readers or permits, cannot afford a query
// for each. One on a crowded line would bring all its keys for each join. So it blocks on
// the line's stamps, which are few, and after a change reads only its own keys.

// maxOwnPolls is how many lines a session follows in this way. These queries are apart
// from the budget that the process shares.
const maxOwnPolls = 2

func (l *lease) owns(name string) bool { return strings.Contains(name, l.id) }

func (l *lease) ownTopic(dir string) topic { return topic{listOwn, dir + l.id} }

// awaitOwn is AwaitLeave for one entry of this lease.
func (l *lease) awaitOwn(ctx context.Context, dir string, own []driver.Entry) ([]driver.Entry, error) {
	if !l.long.Crowded(dir) {
		sub := l.subscribeToEntry(dir, own[0], topic{listNames, dir})
		if left, err := l.awaitMissing(ctx, sub, dir, own, longlines.CrowdThreshold); !errors.Is(err, errLongLine) {
			return left, err
		}
	}
	if l.followsOwn(dir) {
		return l.awaitMissing(ctx, l.subscribe(nil, l.ownTopic(dir), topic{listNames, dir}, topic{listNames, l.allLines()}), dir, own, math.MaxInt)
	}
	return l.awaitMissing(ctx, l.subscribeToEntry(dir, own[0], l.ownTopic(dir)), dir, own, math.MaxInt)
}

// followsOwn reports whether the session has a query on any of its entries in a line.
func (l *lease) followsOwn(dir string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for t, p := range l.pollers {
		if name, inLine := strings.CutPrefix(t.key, dir); inLine && p.users > 0 && l.owns(name) {
			return true
		}
	}
	return false
}

// ownPolls counts the pollers of such topics. The caller holds c.mu.
func (c *conn) ownPolls() (n int) {
	for t := range c.pollers {
		if t.query == listOwn {
			n++
		}
	}
	return n
}

// hurryOwn follows a Leave, which a waiter of the same session may be waiting for.
func (l *lease) hurryOwn(dir string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.pollers[l.ownTopic(dir)]; p != nil {
		p.urgent.Ring()
	}
}

// readOwn adds the keys to the answer of a listOwn query, which has only an index.
func (c *conn) readOwn(p *poller, snap *snapshot) (_ *snapshot, err error) {
	if p.latest != nil && p.latest.index != snap.index {
		select {
		case <-time.After(lookAgain): // One read serves all the changes until then.
			if snap, err = c.ask(c.ctx, pollLane, p.topic, nil); err != nil {
				return nil, err
			}
		case <-p.urgent:
		case <-c.ctx.Done():
		}
	}
	dir, session := path.Split(p.key)
	prefixes := make([]string, 1<<stampBits)
	for stamp := range prefixes {
		prefixes[stamp] = dir + stampedName(int64(stamp), session)
	}
	if snap.keys, err = c.keysUnder(c.ctx, prefixes); err != nil {
		return nil, driver.NotApplied(err)
	}
	slices.Sort(snap.keys)
	return snap, nil
}
