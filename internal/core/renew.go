package core

import (
	"context"
	"time"
)

// keepAlive renews the lease until it ends.
func (l *lease) keepAlive() {
	next := time.NewTimer(l.timeout / 10)
	defer next.Stop()
	rider := l.s.Task(Forever).Rider("")
	for failures := 0; ; {
		select {
		case <-l.ctx.Done():
			return
		case <-next.C:
		case <-l.renewNow:
		}
		sent := time.Now()
		ctx, cancel := context.WithTimeout(l.ctx, l.patience(l.timeout/3))
		err := l.renew(ctx)
		cancel()
		if err == nil {
			failures = 0
			rider.Progress()
			next.Reset(l.period() - time.Since(sent))
			if !l.healthy() { // The connection broke again meanwhile.
				next.Reset(l.s.backoff(0))
			}
			continue
		}
		l.broke(err)
		rider.note(l.ctx, err)
		next.Reset(l.s.backoff(failures) - time.Since(sent))
		failures++
	}
}

// period is the time between renewals. Where they count only with a lag, more
// of them keep that lag short.
func (l *lease) period() time.Duration {
	if l.lags {
		return l.timeout / 10
	}
	return l.timeout / 5
}

// patience is how long an attempt may take: floor, or more on a slow connection. There, a
// request whose token has run out takes three round trips, since it has to log in again.
func (l *lease) patience(floor time.Duration) time.Duration {
	return max(floor, 4*time.Duration(l.roundTrip.Load()))
}

// renew makes one renewal and moves the deadline.
func (l *lease) renew(ctx context.Context) error {
	l.mu.Lock()
	breaks := l.breaks
	l.mu.Unlock()

	sent := time.Now()
	since, err := l.port.Renew(ctx)
	if err != nil {
		return err
	}
	l.roundTrip.Store(int64(time.Since(sent)))
	l.lags = since.Before(sent)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.alarm == nil {
		l.deadline = since.Add(l.timeout)
		l.alarm = time.AfterFunc(l.timeout, l.onAlarm)
	}
	if l.endIfLapsedLocked(); l.ctx.Err() != nil { // A late answer revives nothing.
		return context.Cause(l.ctx)
	}
	if deadline := since.Add(l.timeout); deadline.After(l.deadline) {
		l.deadline = deadline
	}
	l.contact = l.deadline.Add(-l.timeout)
	l.setAlarm()
	if l.suspended && l.breaks == breaks {
		l.suspended = false
		l.s.setState(Reconnected, nil)
	}
	return nil
}

// notify takes news from the driver: nil for a connection that is back.
func (l *lease) notify(err error) {
	// A suspended lease is being renewed with a backoff already. Each of those
	// renewals may cause more bad news, which must not cut the backoff short.
	worthARenewal := err == nil || l.healthy()
	if err != nil {
		l.broke(err)
	}
	if worthARenewal {
		l.hurry()
	}
}

// hurry brings the next renewal forward.
func (l *lease) hurry() {
	l.renewNow.Ring()
}
