package contract

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
)

var leaseCases = []stage.Case{
	{Name: "Renew/Promise", Rule: "the server keeps a lease until since plus Timeout, and ends it once it is silent", Needs: stage.QuietMachine, Run: leaseLastsAsPromised},
	{Name: "Renew/Confirmed", Rule: "Renew reports only a renewal that the server has confirmed", Run: renewalIsConfirmed},
	{Name: "Renew/Expired", Rule: "a lease that the server has ended reports ErrLeaseGone, and is never resumed", Needs: stage.CanExpire, Run: expiredLeaseIsGone},
	{Name: "Owned", Rule: "an ended lease's write to its own node never reaches a successor's", Needs: stage.CanExpire | stage.HasNodes, Run: ownedSparesSuccessor},
	{Name: "Close", Rule: "Close ends the lease and its entries, and is safe to repeat", Run: closeEndsTheLease},
}

func (l bare) renew() time.Time {
	since, err := l.Renew(l.e.Bounded())
	l.e.Must(err, "Renew")
	l.e.Require(!since.After(time.Now()), "Renew has returned a moment %v in the future", time.Until(since))
	return since
}

func renewalIsConfirmed(e *stage.Env) {
	for _, d := range []faultproxy.Direction{faultproxy.Requests, faultproxy.Replies} {
		l := openBare(e, fmt.Sprint("lease-", d))
		l.renew()
		l.Drop(d)
		cut := time.Now()
		since, err := l.Renew(e.Within(e.Timeout / 4))
		e.Require(err != nil || since.Before(cut), "Renew has succeeded with no answer from the server")
	}
}

func expiredLeaseIsGone(e *stage.Env) {
	l := openBare(e, "a")
	owned := stage.Entry{Namespace: e.Namespace, Path: stage.Path, Token: l.enter(driver.Lock).Token}
	e.Operate("expire the lease", func(ctx context.Context) error { return e.Backend.ExpireLease(ctx, l.tap.NewestLease(), owned) })
	l.requireEnded()
	e.Eventually("Renew to return ErrLeaseGone", func() bool {
		return errors.Is(stage.ErrOf(l.Renew(e.Within(e.Timeout))), driver.ErrLeaseGone)
	})
	l.requireEnded()
	l.retry("Close of an ended lease", l.Close)
}

func ownedSparesSuccessor(e *stage.Env) {
	l := openBare(e, "a")
	owned := stage.Entry{Namespace: e.Namespace, Path: stage.Path, Token: l.enter(driver.Lock).Token}
	e.Operate("expire the lease", func(ctx context.Context) error { return e.Backend.ExpireLease(ctx, l.tap.NewestLease(), owned) })
	successor := e.Witness().Nodes()
	e.Must(stage.ErrOf(successor.Create(e.Bounded(), "/member", nil, coord.Ephemeral)), "Create by the successor")

	cond := driver.Condition{Version: driver.AnyVersion, Owned: true}
	e.Require(stage.ErrOf(l.Set(e.Within(e.Timeout), "/member", []byte("stale"), cond)) != nil, "Set has succeeded")
	e.Require(l.Delete(e.Within(e.Timeout), "/member", cond) != nil, "Delete has succeeded")
	node, err := successor.Get(e.Bounded(), "/member")
	e.Require(err == nil && node.Version == 0, "the successor's node is %+v, %v", node, err)
}

func closeEndsTheLease(e *stage.Env) {
	l := openBare(e, "a")
	l.enter(driver.Lock)
	e.Must(l.Close(e.Bounded()), "Close")
	e.RequireLine(stage.Path)
	e.Must(l.Close(e.Bounded()), "a second Close")
	l.requireEnded()
}

func (l bare) requireEnded() {
	e := l.e
	e.Require(stage.ErrOf(l.Renew(e.Within(e.Timeout/4))) != nil, "Renew has succeeded on an ended lease")
	_, err := l.Join(e.Within(e.Timeout/4), stage.Path, driver.JoinRequest{ID: stage.NewID(), Kind: driver.Lock})
	e.Require(err != nil, "Join has succeeded on an ended lease")
	e.RequireLine(stage.Path)
}
