package contract

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
)

// The cases here drop the traffic, and see what waits for it.

var cutOffCases = []stage.Case{
	{Name: "Contexts", Rule: "every method returns once its context has ended, and claims nothing about a request that is on its way", Run: methodsHeedContexts},
	{Name: "Conn/Close", Rule: "Conn.Close does not wait for a server", Run: connClosesAlone},
}

// A method is a call of the driver, less its context.
type method = func(context.Context) error

// giveUpOn makes calls side by side, with contexts that end soon, and returns their errors.
func giveUpOn(e *stage.Env, calls map[string]method) map[string]error {
	soon := min(2*e.Timeout, 10*time.Second)
	names := slices.Sorted(maps.Keys(calls))
	results := make([]error, len(names))
	e.Together(len(names), func(i int) {
		ctx := e.Within(e.Timeout / 20)
		stage.Receive(e, e.Spawn(func() { results[i] = calls[names[i]](ctx) }), names[i]+" to return after its context ended")
		deadline, _ := ctx.Deadline()
		late := time.Since(deadline)
		e.Keep(stage.RuleReturns, late < soon, "%s has returned %v after its context ended", names[i], late)
	})
	errs := map[string]error{}
	for i, name := range names {
		errs[name] = results[i]
	}
	return errs
}

func (l bare) joining(path string) method {
	return func(ctx context.Context) error {
		return stage.ErrOf(l.Join(ctx, path, driver.JoinRequest{ID: stage.NewID(), Kind: driver.Lock}))
	}
}

func (l bare) awaiting(entry driver.Entry) method {
	return func(ctx context.Context) error {
		return stage.ErrOf(l.AwaitLeave(ctx, stage.Path, []driver.Entry{entry}))
	}
}

func methodsHeedContexts(e *stage.Env) {
	const doubtful = "/in-doubt"
	l := openBare(e, "a")
	entry := l.enter(driver.Lock)
	err := giveUpOn(e, map[string]method{"AwaitLeave": l.awaiting(entry)})["AwaitLeave"]
	e.Require(err != nil, "AwaitLeave has succeeded for an entry that is in line")

	l.Drop(faultproxy.Replies)
	err = giveUpOn(e, map[string]method{"Join": l.joining(doubtful)})["Join"]
	e.Require(err != nil, "Join has succeeded with no answer from the server")
	e.Require(!errors.Is(err, driver.ErrUnavailable) || len(e.Line(doubtful)) == 0, "Join has made an entry, and said that it took no effect: %v", err)

	l.Drop(faultproxy.Both)
	calls := map[string]method{
		"List":       func(ctx context.Context) error { return stage.ErrOf(l.List(ctx, stage.Path, 1)) },
		"AwaitLeave": l.awaiting(entry),
		"Leave":      func(ctx context.Context) error { return l.Leave(ctx, stage.Path, entry) },
	}
	if l.Facts().Has(port.HasNodes) {
		calls["Get"] = func(ctx context.Context) error { return stage.ErrOf(l.Get(ctx, "/n")) }
		calls["Create"] = func(ctx context.Context) error { return l.create(ctx, "/n") }
		calls["Set"] = func(ctx context.Context) error { return stage.ErrOf(l.Set(ctx, "/n", nil, unconditional)) }
		calls["Delete"] = func(ctx context.Context) error { return l.Delete(ctx, "/n", unconditional) }
	}
	for name, err := range giveUpOn(e, calls) {
		e.Require(err != nil, "%s has succeeded with no answer from the server", name)
	}
	// These may succeed without one.
	giveUpOn(e, map[string]method{
		"WatchLine": func(ctx context.Context) error { return stage.ErrOf(l.WatchLine(ctx, stage.Path)) },
		"Renew":     func(ctx context.Context) error { return stage.ErrOf(l.Renew(ctx)) },
	})
	giveUpOn(e, map[string]method{"Close": l.Close})
}

// connClosesAlone closes a client that is idle, and one whose last calls were given
// up. The first may want to say goodbye, and the second to cancel them.
func connClosesAlone(e *stage.Env) {
	limit := min(e.Timeout/4, time.Second)
	e.Together(2, func(i int) {
		name := []string{"idle", "busy"}[i]
		_, ok := fastest(limit, func() time.Duration {
			l := openBare(e, name)
			l.cutOffAtTheEnd(name == "busy")
			began := time.Now()
			closed := e.Spawn(l.closeConn)
			select {
			case <-closed:
			case <-e.Within(limit).Done():
				l.Reset() // Whatever it waits for, this should end it.
				l.Heal()
				return limit
			}
			return time.Since(began)
		})
		e.Require(ok, "with the traffic dropped, closing the %s client takes over %v", name, limit)
	})
}

// cutOffAtTheEnd uses a lease and closes it. The traffic is dropped afterwards, or
// else while calls are under way.
func (l bare) cutOffAtTheEnd(busy bool) {
	e := l.e
	entry := l.enter(driver.Lock)
	if !busy {
		l.closeLease(e.Bounded())
		l.Drop(faultproxy.Both)
		return
	}
	watching, stop := context.WithCancel(e.Ctx)
	defer stop()
	e.Must(stage.ErrOf(l.WatchLine(watching, stage.Path)), "WatchLine")
	l.Drop(faultproxy.Both)
	giveUpOn(e, map[string]method{"Join": l.joining(stage.Path), "AwaitLeave": l.awaiting(entry)})
	stop()
	l.closeLease(e.Within(e.Timeout / 20))
}
