package locks

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
)

const ruleOwnTrouble = "trouble with a batch costs no other caller its lock, and leaves no entry behind"

var batchCases = []stage.Case{
	{Name: "Batches/Cancel", Rule: ruleOwnTrouble, Needs: stage.HasBatcher, Run: cancelInBatch},
	{Name: "Batches/Denied", Rule: ruleOwnTrouble, Needs: stage.HasBatcher | stage.CanDelete, Run: denialInBatch},
	{Name: "Batches/ReplyLost", Rule: ruleOwnTrouble, Needs: stage.HasBatcher, Run: batchLosesItsReply},
	{Name: "Batches/LateRequest", Rule: ruleOwnTrouble, Needs: stage.HasBatcher, Run: batchArrivesLate},
	{Name: "Batches/RandomFaults", Rule: ruleOwnTrouble, Needs: stage.HasBatcher, Run: batchesStumble},
	{Name: "Batches/Renewal", Rule: "renewals go on while batches hang", Needs: stage.HasBatcher | stage.QuietMachine, Run: batchesHang},
}

// maxWaves bounds the tries at getting a batch. A busy machine can spread out the calls of one wave.
const maxWaves = 5

// A batchFault sends a batch with a fault.
type batchFault func(w *wave, calls []driver.LineCall, send stage.SendBatch) ([]driver.LineResult, error)

// strikeBatch runs waves until the fault has struck one batch with a call of the kind, and reports whether it has.
// aftermath, if not nil, runs when that wave has released its locks.
func strikeBatch(c *stage.Client, kind func(driver.LineCall) bool, fault batchFault, aftermath func(*wave)) bool {
	for range maxWaves {
		w := newWave(c)
		var claimed atomic.Bool // by the fault, or by the end of the wave
		over := make(chan struct{})
		c.Tap.Divert(func(calls []driver.LineCall, send stage.SendBatch) ([]driver.LineResult, error) {
			if !slices.ContainsFunc(calls, kind) || claimed.Swap(true) {
				return send(calls)
			}
			defer close(over)
			c.Env.Logf("%s: a fault strikes a batch of %d", c.Name, len(calls))
			return fault(w, calls, send)
		})
		w.lock()
		w.requireHeld()
		w.release()
		struck := claimed.Swap(true)
		if struck {
			stage.Receive(c.Env, over, "the batch to return")
			if aftermath != nil {
				aftermath(w)
			}
		}
		w.awaitEmpty()
		if struck {
			return true
		}
	}
	return false
}

// strikeBoth strikes a batch of joins, and then a batch of leaves. A driver need not batch both.
func strikeBoth(c *stage.Client, fault batchFault, aftermath func(*wave)) {
	joins, leaves := strikeBatch(c, stage.IsJoin, fault, aftermath), strikeBatch(c, stage.IsLeave, fault, aftermath)
	requireBatch(c, joins || leaves)
}

func requireBatch(c *stage.Client, seen bool) {
	c.Env.Require(seen, "%d waves of %d callers have sent no batch", maxWaves, waveSize)
}

// cancelInBatch cancels a caller just before its batch is sent, and another just before the answer comes.
func cancelInBatch(e *stage.Env) {
	c := openSlow(e)
	cancelOne := func(w *wave, calls []driver.LineCall) {
		w.callerOn(calls[slices.IndexFunc(calls, stage.IsJoin)].Path).giveUp()
		e.Settle()
	}
	requireBatch(c, strikeBatch(c, stage.IsJoin, func(w *wave, calls []driver.LineCall, send stage.SendBatch) ([]driver.LineResult, error) {
		cancelOne(w, calls)
		return send(calls)
	}, nil))
	requireBatch(c, strikeBatch(c, stage.IsJoin, func(w *wave, calls []driver.LineCall, send stage.SendBatch) ([]driver.LineResult, error) {
		defer cancelOne(w, calls)
		return send(calls)
	}, nil))
}

// denialInBatch cannot take a right away on every server. So it replaces one join by a call that the server
// must turn down, and shows that failure to the session as a denial.
func denialInBatch(e *stage.Env) {
	c := openSlow(e)
	for _, wholeBatch := range []bool{false, true} {
		doomed := leaveOfDeletedEntry(c)
		requireBatch(c, strikeBatch(c, stage.IsJoin, func(w *wave, calls []driver.LineCall, send stage.SendBatch) ([]driver.LineResult, error) {
			denied := slices.IndexFunc(calls, stage.IsJoin)
			w.callerOn(calls[denied].Path).expect(coord.ErrDenied)
			if wholeBatch { // Some servers deny a request without looking at its parts.
				return nil, errDenied
			}
			calls[denied] = doomed
			results, err := send(calls)
			for i := range results {
				results[i].Err = asDenial(results[i].Err)
			}
			if err == nil {
				e.Require(results[denied].Err != nil, "a batch has removed an entry that had gone")
			}
			return results, asDenial(err)
		}, nil))
	}
}

var errDenied = fmt.Errorf("%w: staged by the test", driver.ErrDenied)

func asDenial(err error) error {
	if errors.Is(err, driver.ErrNoEntry) {
		return errDenied
	}
	return err
}

func leaveOfDeletedEntry(c *stage.Client) driver.LineCall {
	e, id := c.Env, stage.NewID()
	path := "/jobs/" + id
	entry, err := c.Tap.Tapped().Add(e.Bounded(), path, driver.JoinRequest{ID: id, Kind: driver.Lock})
	e.Must(err, "Join")
	e.DeleteEntry(path, entry.Token)
	return driver.LineCall{Path: path, Leave: &entry}
}

func batchLosesItsReply(e *stage.Env) {
	c := openSlow(e)
	var lost <-chan struct{}
	strikeBoth(c, func(_ *wave, calls []driver.LineCall, send stage.SendBatch) ([]driver.LineResult, error) {
		path, joins := calls[0].Path, stage.IsJoin(calls[0])
		lost = c.LoseReply(func() bool { return e.InLine(path, callerID) == joins })
		return send(calls)
	}, func(*wave) { stage.Receive(e, lost, "the reply to be lost") })
}

// batchArrivesLate delivers a batch when its callers have held and released their locks, and hold them again.
func batchArrivesLate(e *stage.Env) {
	c := openSlow(e)
	stranded := make(chan func(), 1)
	strikeBoth(c, func(_ *wave, calls []driver.LineCall, send stage.SendBatch) ([]driver.LineResult, error) {
		e.Sleep(e.Timeout / 40) // The batch might queue behind the calls that are under way.
		c.Drop(faultproxy.Requests)
		e.Spawn(func() { stranded <- c.Strand() })
		return send(calls)
	}, func(w *wave) {
		deliver := stage.Receive(e, stranded, "the batch to be stranded")
		w.lock()
		deliver()
		e.Settle()
		w.requireHeld()
		w.release()
	})
}

// batchesStumble starts each fault just before a batch, and goes on until several batches have failed.
func batchesStumble(e *stage.Env) {
	const minFaults, maxFaults, wantFailed = 4, 40, 3
	c := openSlow(e)
	dice := rand.New(rand.NewPCG(1, 0))
	var healed <-chan struct{}
	faults, failed := 0, 0
	for faults < minFaults || failed < wantFailed {
		e.Require(faults < maxFaults, "%d faults have made only %d batches fail", faults, failed)
		strikeBoth(c, func(_ *wave, calls []driver.LineCall, send stage.SendBatch) ([]driver.LineResult, error) {
			healed = e.Spawn(func() { c.Stumble(dice, 2) })
			e.Sleep(e.Timeout / 200)
			results, err := send(calls)
			if faults++; err != nil || results[0].Err != nil {
				failed++
			}
			return results, err
		}, func(*wave) { stage.Receive(e, healed, "the fault to end") })
	}
}

func batchesHang(e *stage.Env) {
	c := openSlow(e, coord.WithSessionTimeout(e.Timeout*3/2))
	_, hold := stage.AsMutex.Hold(c, "/renewed", "holder")
	requireBatch(c, strikeBatch(c, stage.IsJoin, func(_ *wave, calls []driver.LineCall, send stage.SendBatch) ([]driver.LineResult, error) {
		target := time.Now().Add(c.Timeout() * 3 / 2) // Only a renewal that is sent well after this moment gets there.
		e.Eventually("the Deadline to move on", func() bool {
			e.Must(hold.Err(), "a hold, while a batch hangs")
			return hold.Deadline().After(target)
		})
		return send(calls)
	}, nil))
}
