package kubernetes

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/fanout"
	"github.com/coord/coord/internal/kit/workers"
)

// isSessionName keeps what a line has stored from leading a request to any other object.
func isSessionName(name string) bool {
	random, ok := strings.CutPrefix(name, kindSession.prefix())
	return ok && random != "" && strings.Trim(random, "abcdefghijklmnopqrstuvwxyz0123456789") == ""
}

// A lease lasts as long as its session's object. That is made once, so when it has
// gone, anyone may remove the lease's entries.
type lease struct {
	*conn
	session  string // the object's name
	renewals atomic.Uint64
	renewed  atomic.Pointer[time.Time] // when the last renewal that counted was sent
	cutOff   bool                      // the last renewal failed; used by Renew
	mirrors  mirrors
	watches  fanout.Shared[*mirror, *watch]
	crowd    crowd

	alive context.Context // ends when the lease is closed or known to have ended
	end   context.CancelFunc
}

func (c *conn) OpenLease(ctx context.Context, _ func(error)) (driver.Lease, error) {
	session, err := c.createSession(ctx)
	if err == nil || c.api.clusters.Err() != nil { // Servers that disagreed may have been put right.
		err = cmp.Or(c.api.clusters.Await(ctx, c.api.hosts), err)
	}
	if err != nil {
		if session != "" {
			_ = c.api.remove(ctx, deleting(session, 0)) // Or else it is tidied away.
		}
		return nil, err
	}
	l := &lease{conn: c, session: session}
	l.mirrors = mirrors{session: session, onLoss: l.outwaitLost, byName: map[string]*mirror{}}
	l.watches.Linger = linger
	l.alive, l.end = context.WithCancel(c.ctx)
	c.workers.Go(l.keepTidy)
	if c.native {
		return &nativeLease{lease: l, claims: map[string]claim{}}, nil
	}
	return l, nil
}

func (c *conn) createSession(ctx context.Context) (name string, _ error) {
	if !c.hasRights.Load() {
		if err := c.api.checkRights(ctx); err != nil {
			return "", err
		}
		c.hasRights.Store(true)
	}
	o := newObject(kindSession, kindSession.prefix()+strings.ToLower(rand.Text()))
	o.Spec = spec{Seconds: seconds(c.timeout), Acquired: now(), Renewed: now()}
	if _, err := c.change(ctx, creating(o).asVital()); err != nil {
		return "", driver.NotApplied(err) // If it was made, it has no entries, and is tidied away.
	}
	c.api.newestSession.Store(&o.Name)
	return o.Name, nil
}

// withinTimeout reports whether it is too early for anyone to have reaped the lease.
func (l *lease) withinTimeout() bool {
	renewed := l.renewed.Load()
	return renewed != nil && time.Since(*renewed) < l.timeout
}

func (l *lease) Timeout() time.Duration { return l.timeout }

// Renew gives the session a new version, so whoever would reap it must watch a whole timeout again.
func (l *lease) Renew(ctx context.Context) (time.Time, error) {
	sent := time.Now()
	if l.alive.Err() != nil {
		return sent, driver.ErrLeaseGone
	}
	if err := l.api.clusters.Err(); err != nil {
		return sent, err
	}
	renewal := annotating(0, map[string]string{writeKey: strconv.FormatUint(l.renewals.Add(1), 10)})
	renewal.Spec.Renewed = now()
	o, err := l.change(ctx, patching(l.session, renewal).asRenewal())
	if errors.Is(err, errAbsent) || err == nil && o.Deleted != "" { // A finalizer can keep a deleted object.
		if l.cutOff && l.withinTimeout() { // It went early, and during an outage.
			l.amnesia.everyLine.Extend(l.timeout)
		}
		l.end()
		return sent, driver.ErrLeaseGone
	}
	if l.cutOff = err != nil; err == nil {
		l.renewed.Store(&sent)
	}
	return sent, err
}

// Close deletes the session first. If it gets no further, waiters can then do the rest.
func (l *lease) Close(ctx context.Context) error {
	l.end()
	if err := l.api.remove(ctx, deleting(l.session, 0).asVital()); err != nil {
		return err
	}
	return workers.Each(l.mirrors.occupied(), parallelCalls, func(_ int, name string) error {
		return l.purge(ctx, name, func(e entry) bool { return e.Session == l.session })
	})
}

// parallelCalls bounds the requests that one renewal or close has under way.
const parallelCalls = 16
