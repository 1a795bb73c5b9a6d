package conformance_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/harness"
)

// withBatcher has no other ability.
type withBatcher struct {
	driver.Lease
	driver.Batcher
}

// stillBatching gives a flaw's lease the ability back that its wrapper has hidden.
func stillBatching(f flaw) flaw {
	return func(t *testing.T, l driver.Lease) driver.Lease { return withBatcher{f(t, l), l.(driver.Batcher)} }
}

// A batching is a sound lease, for a flaw to embed.
type batching struct {
	driver.Lease
	driver.Batcher
}

func batchingOf(l driver.Lease) batching { return batching{l, l.(driver.Batcher)} }

func (l batching) Unwrap() driver.Lease { return l.Lease }

// A batchFunc makes a batch with the help of a sound lease.
type batchFunc func(ctx context.Context, sound batching, calls []driver.LineCall) ([]driver.LineResult, error)

type flawedBatch struct {
	batching
	batch batchFunc
}

func batchingBy(f batchFunc) flaw {
	return func(_ *testing.T, l driver.Lease) driver.Lease { return flawedBatch{batchingOf(l), f} }
}

func (l flawedBatch) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	return l.batch(ctx, l.batching, calls)
}

// answering passes the results of each batch through alter.
func answering(alter func([]driver.LineResult)) flaw {
	return batchingBy(func(ctx context.Context, sound batching, calls []driver.LineCall) ([]driver.LineResult, error) {
		results, err := sound.Batch(ctx, calls)
		alter(results)
		return results, err
	})
}

func listOnlyOwn(results []driver.LineResult) {
	for i, result := range results {
		results[i].Line = result.Line[max(0, len(result.Line)-1):]
	}
}

func blameEveryCall(results []driver.LineResult) {
	if failed := slices.IndexFunc(results, func(r driver.LineResult) bool { return r.Err != nil }); failed >= 0 {
		for i := range results {
			results[i] = results[failed]
		}
	}
}

// failsAfterApplying reports one call's failure as that of the batch, though the others have been made.
func failsAfterApplying(ctx context.Context, sound batching, calls []driver.LineCall) ([]driver.LineResult, error) {
	results, err := sound.Batch(ctx, calls)
	for _, result := range results {
		if result.Err != nil {
			return nil, result.Err
		}
	}
	return results, err
}

func refusesLargeRequests(ctx context.Context, sound batching, calls []driver.LineCall) ([]driver.LineResult, error) {
	if len(calls)*len(calls[0].Path) > 32<<10 {
		return nil, driver.ErrRefused
	}
	return sound.Batch(ctx, calls)
}

func admitsNoDoubt(ctx context.Context, sound batching, calls []driver.LineCall) ([]driver.LineResult, error) {
	results, err := sound.Batch(ctx, calls)
	return results, driver.NotApplied(err)
}

// leavesByPath removes whichever entry is first when the request arrives.
func leavesByPath(ctx context.Context, sound batching, calls []driver.LineCall) ([]driver.LineResult, error) {
	calls = slices.Clone(calls)
	for i, call := range calls {
		if line, _ := sound.List(ctx, call.Path, 0); call.Leave != nil && len(line) > 0 {
			calls[i].Leave = &line[0]
		}
	}
	return sound.Batch(ctx, calls)
}

type neverBatches struct{ batching }

func (neverBatches) BatchLimit(driver.LineCall) int { return 1 }

// wrapBatching is wrap for a type that only embeds a batching.
func wrapBatching[L interface {
	~struct{ batching }
	driver.Lease
}](_ *testing.T, l driver.Lease) driver.Lease {
	return L{batchingOf(l)}
}

// reservesAhead takes the connection of the renewals for a batch as soon as it is asked about a call.
type reservesAhead struct {
	batching
	reserved atomic.Bool
}

func reserving(_ *testing.T, l driver.Lease) driver.Lease {
	return &reservesAhead{batching: batchingOf(l)}
}

func (l *reservesAhead) BatchLimit(call driver.LineCall) int {
	l.reserved.Store(true)
	return l.batching.BatchLimit(call)
}

func (l *reservesAhead) Renew(ctx context.Context) (time.Time, error) {
	if l.reserved.Load() {
		return time.Time{}, driver.ErrUnavailable
	}
	return l.batching.Renew(ctx)
}

func (l *reservesAhead) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	defer l.reserved.Store(false)
	return l.batching.Batch(ctx, calls)
}

// The types below take a token to name one entry among all paths.

// withToken returns the entries that have a token, by path.
func (l batching) withToken(ctx context.Context, token uint64) map[string]driver.Entry {
	found := map[string]driver.Entry{}
	_ = l.Lease.(driver.Surveyor).Survey(ctx, "/", true, func(lines ...driver.LineInfo) {
		for _, line := range lines {
			for _, e := range line.Entries {
				if e.Token == token {
					found[line.Path] = e.Entry
				}
			}
		}
	})
	return found
}

// removeOthers removes the entries that have a token, on all paths but one. It spares a
// wave's rivals too, so that the first sign of the flaw is always the same.
func (l batching) removeOthers(ctx context.Context, spared string, token uint64) {
	for path, e := range l.withToken(ctx, token) {
		if path != spared && string(e.Data) != "rival" {
			_ = l.Lease.(driver.Evictor).Evict(ctx, path, e) // It may have left meanwhile.
		}
	}
}

type leavesByToken struct{ batching }

func (l leavesByToken) Leave(ctx context.Context, path string, e driver.Entry) error {
	l.removeOthers(ctx, path, e.Token)
	return l.batching.Leave(ctx, path, e)
}

func (l leavesByToken) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	for _, call := range calls {
		if call.Leave != nil {
			l.removeOthers(ctx, call.Path, call.Leave.Token)
		}
	}
	return l.batching.Batch(ctx, calls)
}

type evictsByToken struct{ batching }

func (l evictsByToken) Evict(ctx context.Context, path string, e driver.Entry) error {
	l.removeOthers(ctx, path, e.Token)
	return l.Lease.(driver.Evictor).Evict(ctx, path, e)
}

type surveysByToken struct{ batching }

func (l surveysByToken) Survey(ctx context.Context, path string, deep bool, report func(...driver.LineInfo)) error {
	seen := map[uint64]bool{}
	return l.Lease.(driver.Surveyor).Survey(ctx, path, deep, func(lines ...driver.LineInfo) {
		for _, line := range lines {
			if len(line.Entries) > 0 && !seen[line.Entries[0].Token] {
				seen[line.Entries[0].Token] = true
				report(line)
			}
		}
	})
}

type setsDataByToken struct {
	batching
	driver.EntryData
}

func settingDataByToken(_ *testing.T, l driver.Lease) driver.Lease {
	return setsDataByToken{batchingOf(l), l.(driver.EntryData)}
}

func (l setsDataByToken) SetEntryData(ctx context.Context, _ string, e driver.Entry, data []byte) (err error) {
	for path, e := range l.withToken(ctx, e.Token) {
		err = errors.Join(err, l.EntryData.SetEntryData(ctx, path, e, data))
	}
	return err
}

type guardsByToken struct {
	full
	driver.Batcher
}

func guardingByToken(_ *testing.T, l driver.Lease) driver.Lease {
	return guardsByToken{fullOf(l), l.(driver.Batcher)}
}

func (l guardsByToken) Set(ctx context.Context, path string, data []byte, cond driver.Condition) (int64, error) {
	cond.Guards = slices.DeleteFunc(slices.Clone(cond.Guards), func(g driver.Guard) bool {
		return len(batchingOf(l.Lease).withToken(ctx, g.Entry.Token)) > 0
	})
	return l.full.Set(ctx, path, data, cond)
}

type sweepsByToken struct {
	batching
	left sync.Map // by token
}

func sweepingByToken(_ *testing.T, l driver.Lease) driver.Lease {
	return &sweepsByToken{batching: batchingOf(l)}
}

func (l *sweepsByToken) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	for _, call := range calls {
		if call.Leave != nil {
			l.left.Store(call.Leave.Token, true)
		}
	}
	return l.batching.Batch(ctx, calls)
}

func (l *sweepsByToken) Sweep(ctx context.Context) error {
	for token := range l.left.Range {
		l.removeOthers(ctx, "", token.(uint64))
	}
	return nil
}

func TestBrokenBatchersAreRejected(t *testing.T) {
	for _, test := range []struct {
		name            string
		flaw            flaw
		byCase, message string
	}{
		{"results are out of order", answering(slices.Reverse), "Contract/Batch", "has made"},
		{"a join sees nobody ahead", answering(listOnlyOwn), "Contract/Batch", "want one entry behind"},
		{"nothing is batched", wrapBatching[neverBatches], "Contract/Batch", "no call has taken effect in a batch"},
		{"nothing is batched, for a session", wrapBatching[neverBatches], "Locks/Batches/ReplyLost", "have sent no batch"},
		{"wake-up is dropped", stillBatching(wrap[dropsWakeUps]), "Contract/Batch/Wakes", "AwaitLeave to return"},
		{"the limit ignores the size", batchingBy(refusesLargeRequests), "Contract/Batch/Full", "on a path of 1024 bytes"},
		{"a failed batch has had an effect", batchingBy(failsAfterApplying), "Contract/Batch/NoEntry", "said to have had no effect"},
		{"a leave goes by its path", batchingBy(leavesByPath), "Contract/Batch/NoEntry", "an entry that is gone"},
		{"a leave goes by its path, and is late", batchingBy(leavesByPath), "Contract/Batch/Late/Leaves", "since the late request"},
		{"lease outlives close", stillBatching(wrap[outlivesClose]), "Contract/Batch/Closed", "on an ended lease"},
		{"lease outlives expiry", stillBatching(wrap[outlivesClose]), "Contract/Batch/Expired", "on an ended lease"},
		{"an eviction goes by token", wrapBatching[evictsByToken], "Contract/Batch/Evicted", "after the eviction"},
		{"a survey goes by token", wrapBatching[surveysByToken], "Contract/Batch/Apart/Survey", "a survey shows"},
		{"data is set by token", settingDataByToken, "Contract/Batch/Apart/Data", "a survey shows"},
		{"a guard goes by token", guardingByToken, "Contract/Batch/Apart/Guard", "Set whose guard has left"},
		{"a sweep goes by token", sweepingByToken, "Contract/Batch/Apart/Sweep", "at the end, the line"},
		{"a retry makes a second entry", stillBatching(wrap[joinsAgain]), "Contract/Batch/ReplyLost", "want one entry behind"},
		{"a batch lands after its retry", stillBatching(wrap[ignoresTry]), "Contract/Batch/Late/Retried", "since the late request"},
		{"a batch lands after its leave", stillBatching(wrap[admitsLateJoins]), "Contract/Batch/Late/GivenUp", "since the late request"},

		{"a cancel removes the whole batch", wrapBatching[leavesByToken], "Locks/Batches/Cancel", "is held with the token"},
		{"a denial is everyone's", answering(blameEveryCall), "Locks/Batches/Denied", "access denied"},
		{"a retry makes a second entry, for a session", stillBatching(wrap[joinsAgain]), "Locks/Batches/ReplyLost", "locking"},
		{"a batch lands after its retry, for a session", stillBatching(wrap[ignoresTry]), "Locks/Batches/LateRequest", `["caller"]`},
		{"a retry makes a second entry, under random faults", stillBatching(wrap[joinsAgain]), "Locks/Batches/RandomFaults", "locking"},
		{"renewals wait for a batch", reserving, "Locks/Batches/Renewal", "while a batch hangs"},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				requireRejected(t, harness.Memory(), test.flaw, test.byCase, test.message)
				t.Cleanup(func() { time.Sleep(time.Hour) }) // What hung can now end.
			})
		})
	}
}

// Only on a network does the driver itself see that its batch gets no answer.
func TestBrokenBatchersAreRejectedOnANetwork(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name            string
		flaw            flaw
		byCase, message string
	}{
		{"a cancel is said to have no effect", batchingBy(admitsNoDoubt), "Contract/Batch/Cancel", "said to have had no effect"},
		{"a lost answer is said to have no effect", batchingBy(admitsNoDoubt), "Contract/Batch/ReplyLost", "said to have had no effect"},
		{"a batch lands after its leave", stillBatching(wrap[admitsLateJoins]), "Contract/Batch/Late/GivenUp", "since the late request"},
		{"renewals share a pool with batches", pooled("Batch", 0), "Contract/Renew/BusyWriting", "Renew has sent nothing"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			requireRejected(t, wired(t), test.flaw, test.byCase, test.message)
		})
	}
}
