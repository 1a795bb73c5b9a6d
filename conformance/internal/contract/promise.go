package contract

import (
	"fmt"
	"time"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
)

// leaseLastsAsPromised needs a lease whose renewals have all come in time. One that
// has lapsed is owed nothing, so the case takes another, as a session would.
func leaseLastsAsPromised(e *stage.Env) {
	const leases = 5
	observer := openBare(e, "observer")
	for i := range leases {
		l := &promisee{bare: openBareFor(e, fmt.Sprint("mortal-", i), e.Timeout)}
		left := l.keepUp(observer, fmt.Sprint(stage.Path, "/", i))
		if left == nil {
			e.Logf("%s: has lapsed", l.Owner)
			continue
		}
		l.Drop(faultproxy.Both)
		ended := stage.Receive(e, left, "a silent lease to expire")
		e.Require(!ended.Before(l.until), "the lease has ended %v too soon", l.until.Sub(ended))
		return
	}
	e.Keep(stage.RuleInTime, false, "none of %d leases could be renewed in time", leases)
}

// A promisee is a bare lease that knows how long the server must keep it.
type promisee struct {
	bare
	until time.Time // zero before the first renewal
}

// inForce reports whether the call that has just returned was covered by a promise.
// Only then must it have succeeded.
func (l *promisee) inForce(err error, method string) bool {
	if !time.Now().Before(l.until) {
		return false
	}
	l.e.Require(err == nil, "%s has failed %v too soon: %v", method, time.Until(l.until), err)
	return true
}

// extend renews the lease, and reports whether that was in time.
func (l *promisee) extend() bool {
	since, err := l.Renew(l.e.Bounded())
	if !l.until.IsZero() && !l.inForce(err, "Renew") || err != nil {
		return false
	}
	l.e.Require(!since.After(time.Now()), "Renew has returned a moment %v in the future", time.Until(since))
	if until := since.Add(l.Timeout()); until.After(l.until) {
		l.until = until
	}
	return true
}

// keepUp joins a line, and renews for half a timeout. The channel tells when the
// observer saw the entry leave. It is nil if the lease has lapsed.
func (l *promisee) keepUp(observer bare, path string) <-chan time.Time {
	e := l.e
	if !l.extend() {
		return nil
	}
	line, err := l.Join(e.Bounded(), path, driver.JoinRequest{ID: stage.NewID(), Kind: driver.Lock})
	if !l.inForce(err, "Join") {
		return nil
	}
	left := make(chan time.Time, 1)
	e.Spawn(func() {
		// Until the observer has listed the line, its server may not have heard of the entry.
		e.Must(stage.ErrOf(observer.List(e.Bounded(), path, 0)), "List")
		e.Must(stage.ErrOf(observer.AwaitLeave(e.Ctx, path, line)), "AwaitLeave")
		left <- time.Now()
	})
	for range 4 {
		e.Sleep(l.Timeout() / 8)
		if !l.extend() {
			return nil
		}
	}
	return left
}
