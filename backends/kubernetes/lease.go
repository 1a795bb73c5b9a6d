package kubernetes

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
)

// If one of these went missing, the suite would only skip its cases.
var _ interface {
	driver.EntryData
	driver.Surveyor
	driver.Evictor
	driver.Reaper
	driver.Mover
} = (*lease)(nil)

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
	mirrors  mirrors

	alive context.Context // ends when the lease is closed or known to have ended
	end   context.CancelFunc
}

func (c *conn) OpenLease(ctx context.Context, _ func(error)) (driver.Lease, error) {
	if !c.hasRights.Load() {
		if err := c.api.checkRights(ctx); err != nil {
			return nil, err
		}
		c.hasRights.Store(true)
	}
	o := newObject(kindSession, kindSession.prefix()+strings.ToLower(rand.Text()))
	o.Spec = spec{Seconds: seconds(c.timeout), Acquired: now(), Renewed: now()}
	if _, err := c.api.object(ctx, creating(o).asVital()); err != nil {
		return nil, driver.NotApplied(err) // If it was made, it has no entries, and is tidied away.
	}
	l := &lease{conn: c, session: o.Name, mirrors: mirrors{session: o.Name, byName: map[string]*mirror{}}}
	l.alive, l.end = context.WithCancel(c.ctx)
	c.spawn(l.keepTidy)
	if c.native {
		return &nativeLease{lease: l, claims: map[string]claim{}}, nil
	}
	return l, nil
}

func (l *lease) Timeout() time.Duration { return l.timeout }

// Renew gives the session a new version, so whoever would reap it must watch a whole timeout again.
func (l *lease) Renew(ctx context.Context) (time.Time, error) {
	sent := time.Now()
	if l.alive.Err() != nil {
		return sent, driver.ErrLeaseGone
	}
	renewal := annotating(0, map[string]string{writeKey: strconv.FormatUint(l.renewals.Add(1), 10)})
	renewal.Spec.Renewed = now()
	o, err := l.api.object(ctx, patching(l.session, renewal).asVital())
	if errors.Is(err, errAbsent) || err == nil && o.Deleted != "" { // A finalizer can keep a deleted object.
		l.end()
		return sent, driver.ErrLeaseGone
	}
	return sent, err
}

// Close deletes the session first. If it gets no further, waiters can then do the rest.
func (l *lease) Close(ctx context.Context) error {
	l.end()
	if err := l.api.remove(ctx, deleting(l.session, 0).asVital()); err != nil {
		return err
	}
	return inParallel(l.mirrors.occupied(), func(name string) error {
		return l.purge(ctx, name, func(e entry) bool { return e.Session == l.session })
	})
}

// inParallel calls f for each item, a few at a time, and returns the first error.
func inParallel[T any](items []T, f func(T) error) error {
	var calls sync.WaitGroup
	slots, failures := make(chan struct{}, 16), make(chan error, len(items))
	for _, item := range items {
		slots <- struct{}{}
		calls.Go(func() {
			defer func() { <-slots }()
			if err := f(item); err != nil {
				failures <- err
			}
		})
	}
	calls.Wait()
	close(failures)
	return <-failures
}
