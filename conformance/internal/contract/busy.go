package contract

import (
	"context"
	"fmt"
	"time"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/wait"
)

const ruleNoQueue = "Renew does not queue behind other calls"

var busyCases = []stage.Case{
	{Name: "Renew/Busy", Rule: ruleNoQueue, Run: renewalOvertakesWaits},
	{Name: "Renew/BusyWriting", Rule: ruleNoQueue, Run: renewalOvertakesWrites},
}

// crowdSize is how many calls of each kind a renewal must get past. It is more
// than a client's pool of connections usually has.
const crowdSize = 40

func renewalOvertakesWaits(e *stage.Env) {
	l := openBare(e, "a")
	entry := l.enter(driver.Lock)
	waits := make([]<-chan []string, 20)
	for i := range waits {
		waits[i] = l.watchLeave(entry)
	}
	e.Settle()
	l.renew()
	l.leave(entry)
	for _, left := range waits {
		stage.Receive(e, left, "each AwaitLeave to return")
	}
}

// crowd starts many writes and reads, whose results do not matter. end gives up on
// them, and waits until they have returned.
func (l bare) crowd() (end func()) {
	e := l.e
	ctx, cancel := context.WithCancel(e.Ctx)
	calls := []func(path string){
		func(path string) { _, _ = l.Join(ctx, path, driver.JoinRequest{ID: stage.NewID(), Kind: driver.Lock}) },
		func(path string) { _, _ = l.List(ctx, path, 0) },
	}
	if l.Facts().Has(port.HasNodes) {
		calls = append(calls, func(path string) { _, _ = l.Set(ctx, path, nil, unconditional) })
	}
	if l.Facts().Has(port.HasBatcher) {
		calls = append(calls, func(path string) {
			if batch := joinsOn(path+"-a", path+"-b"); l.fits(batch) {
				_, _ = l.Batch(ctx, batch)
			}
		})
	}
	returned := e.Spawn(func() {
		e.Together(crowdSize*len(calls), func(i int) { calls[i%len(calls)](fmt.Sprint("/crowded-", i)) })
	})
	return func() {
		cancel()
		stage.Receive(e, returned, "the calls to return after their context ended")
	}
}

// renewalOvertakesWrites lets no request reach the server, so the crowd keeps whatever
// it has taken. A renewal that needs none of that sends its request all the same.
func renewalOvertakesWrites(e *stage.Env) {
	l := openBare(e, "a")
	if len(e.Backend.Addrs) == 0 {
		renewalKeepsItsPace(l)
		return
	}
	l.enter(driver.Lock)
	l.renew()
	l.Drop(faultproxy.Requests)
	end := l.crowd()
	e.Eventually("the calls to send a request", func() bool { return l.Held() > 0 })
	held := l.awaitLull()

	returned := e.Spawn(func() { _, _ = l.Renew(e.Ctx) })
	began := time.Now()
	e.Eventually("Renew to send its request", func() bool {
		overdue := time.Since(began) > 2*e.Timeout
		sent := l.Held() > held || wait.Closed(returned)
		e.Require(sent || !overdue, "Renew has sent nothing for %v, while other calls wait for their answers", 2*e.Timeout)
		return sent
	})
	end()
}

// awaitLull returns the bytes held, once the calls have sent all that they can. It
// looks several times, since a busy machine can make any one interval quiet.
func (l bare) awaitLull() (held int64) {
	began := time.Now()
	for quiet := 0; quiet < 5 && time.Since(began) < l.e.Timeout; quiet++ {
		l.e.Sleep(l.e.Timeout / 50)
		if now := l.Held(); now != held {
			held, quiet = now, -1
		}
	}
	return held
}

// renewalKeepsItsPace is for a driver with no TCP, inside which no call can be held up.
func renewalKeepsItsPace(l bare) {
	e := l.e
	timeRenewal := func() time.Duration {
		began := time.Now()
		l.renew()
		return time.Since(began)
	}
	idle := timeRenewal()
	took, ok := fastest(4*idle+e.Timeout/8, func() time.Duration {
		end := l.crowd()
		e.Sleep(e.Timeout / 400)
		took := timeRenewal()
		end()
		return took
	})
	e.Require(ok, "Renew takes %v alone, and %v behind other calls", idle, took)
}

// fastest reports whether something can be done within a limit. A busy machine
// makes one measurement long, and a driver that waits makes them all so.
func fastest(limit time.Duration, measure func() time.Duration) (best time.Duration, ok bool) {
	best = measure()
	for more := 3; more > 0 && best >= limit; more-- {
		best = min(best, measure())
	}
	return best, best < limit
}
