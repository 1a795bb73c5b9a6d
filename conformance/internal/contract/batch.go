package contract

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

const (
	ruleTurnedDown = "a batch with a call that must fail makes its other calls, or else has no effect at all"
	ruleEnded      = "a batch of a lease that has ended makes no entry"
	ruleApart      = "the entries of one batch stay apart, though they may share a token"
)

var batchCases = []stage.Case{
	{Name: "Batch", Rule: "each call of a batch does what it would do alone", Needs: stage.HasBatcher, Run: withRoster(batchesMix)},
	{Name: "Batch/Wakes", Rule: "a batch wakes those who wait for its paths, and no others", Needs: stage.HasBatcher, Run: withRoster(batchesWake)},
	{Name: "Batch/Full", Rule: "a batch can be as large as BatchLimit says", Needs: stage.HasBatcher, Run: withRoster(batchIsFull)},
	{Name: "Batch/NoEntry", Rule: ruleTurnedDown, Needs: stage.HasBatcher, Run: withRoster(batchSparesOthers)},
	{Name: "Batch/Evicted", Rule: ruleTurnedDown, Needs: stage.HasBatcher | stage.HasEvictor, Run: withRoster(batchMeetsEviction)},
	{Name: "Batch/Closed", Rule: ruleEnded, Needs: stage.HasBatcher, Run: withRoster(batchAfterClose)},
	{Name: "Batch/Expired", Rule: ruleEnded, Needs: stage.HasBatcher | stage.CanExpire, Run: withRoster(batchAfterExpiry)},
	{Name: "Batch/Apart/Survey", Rule: ruleApart, Needs: stage.HasBatcher | stage.HasSurveyor, Run: withRoster(apartInSurveys)},
	{Name: "Batch/Apart/Data", Rule: ruleApart, Needs: stage.HasBatcher | stage.HasEntryData | stage.HasSurveyor, Run: withRoster(apartInData)},
	{Name: "Batch/Apart/Guard", Rule: ruleApart, Needs: stage.HasBatcher | stage.HasNodes, Run: withRoster(apartAsGuards)},
	{Name: "Batch/Apart/Sweep", Rule: ruleApart, Needs: stage.HasBatcher | stage.HasSweeper, Run: withRoster(apartInSweeps)},
}

// batchesMix has two leases join and leave lines that are nested or have similar names.
func batchesMix(r *roster, a bare) {
	paths := []string{"/a/b/c", "/a", "/a/b", "/ab", "/a-", "/a_", "/a%", "/A", "/a/c", "/b/deep/down", "/b/deep/er"}
	kinds := []driver.Kind{driver.Lock, driver.Latch, driver.Read, driver.Write, driver.Permit}
	leases := []bare{a, openBare(r.e, "b")}
	dice := rand.New(rand.NewPCG(1, 1))

	r.must(a, joinsOn(paths...)...)
	r.must(a, r.leavesOn(paths...)...)
	owners := map[string]int{} // by entry ID
	for round := range 12 {
		who := round % len(leases)
		var calls []driver.LineCall
		for _, i := range dice.Perm(len(paths)) {
			path := paths[i]
			own := slices.IndexFunc(r.lines[path], func(entry driver.Entry) bool { return owners[entry.ID] == who })
			if own >= 0 && dice.IntN(3) > 0 {
				calls = append(calls, leaveOf(path, r.lines[path][own]))
			} else if dice.IntN(4) > 0 {
				call := joinOn(path, kinds[dice.IntN(len(kinds))], fmt.Appendf(nil, "\"%d'\x00\xff%s", round, path))
				calls, owners[call.Join.ID] = append(calls, call), who
			}
		}
		r.must(leases[who], calls...)
		for _, path := range paths {
			r.requireLine(path, "after a batch")
		}
	}
}

func batchesWake(r *roster, l bare) {
	e, paths := r.e, somePaths("awaited", 6)
	waiter := openBare(e, "waiter")
	signals := make([]driver.Signal, len(paths))
	watch := func(paths []string) {
		for i, path := range paths {
			var err error
			signals[i], err = r.observer.WatchLine(e.Ctx, path)
			e.Must(err, "WatchLine")
		}
	}
	watch(paths)
	r.must(l, joinsOn(paths...)...)
	for i, path := range paths {
		stage.Receive(e, signals[i], "the Signal of a join on "+path)
	}

	r.must(waiter, joinsOn(paths...)...)
	reports := map[string]chan []string{}
	for _, path := range paths {
		line, err := waiter.List(e.Bounded(), path, 0)
		e.Must(err, "List")
		report := make(chan []string, 1)
		reports[path] = report
		e.Spawn(func() {
			left, err := waiter.AwaitLeave(e.Ctx, path, line)
			e.Must(err, "AwaitLeave")
			report <- entryNames(left)
		})
	}
	for half := range slices.Chunk(paths, len(paths)/2) {
		e.Settle()
		for _, path := range half {
			e.Require(len(reports[path]) == 0, "AwaitLeave has returned while all the entries of %s are in line", path)
		}
		watch(half)
		leaves := r.leavesOn(half...)
		r.must(l, leaves...)
		for i, call := range leaves {
			got := stage.Receive(e, reports[call.Path], "AwaitLeave to return on "+call.Path)
			e.Require(slices.Equal(got, []string{call.Leave.Name}), "AwaitLeave has returned %q, want only %q", got, call.Leave.Name)
			stage.Receive(e, signals[i], "the Signal of a leave on "+call.Path)
		}
	}
}

// batchIsFull tries the smallest calls and the largest, since a server may limit both their number and their size.
func batchIsFull(r *roster, l bare) {
	deep := strings.Repeat("/"+strings.Repeat("é%", 10), names.MaxDepth-1)
	longest := func(i int) string { return fmt.Sprintf("%s/%0*d", deep, names.MaxLen-len(deep)-1, i) }
	shortest := func(i int) string { return fmt.Sprint("/jobs/", i) }
	r.fill(l, shortest, nil)
	r.fill(l, longest, bytes.Repeat([]byte(`"`), 1024))
}

// fill sends a full batch of joins, and then one of leaves.
func (r *roster) fill(l bare, pathOf func(i int) string, data []byte) {
	r.alone(l, joinOn(pathOf(maxBatch), driver.Lock, data)) // A driver may have to make the paths' parents.
	var joins, leaves []driver.LineCall
	for i := range maxBatch {
		joins = append(joins, joinOn(pathOf(i), driver.Write, data))
	}
	for _, call := range r.sendMost(l, joins) {
		r.requireLine(call.Path, "after a full batch")
		leaves = append(leaves, r.leavesOn(call.Path)...)
	}
	r.sendMost(l, leaves)
}

// sendMost sends as many of the calls as fit in one batch, and returns those.
func (r *roster) sendMost(l bare, calls []driver.LineCall) []driver.LineCall {
	for len(calls) > 0 && !l.fits(calls) {
		calls = calls[:len(calls)-1]
	}
	if len(calls) == 0 {
		return nil
	}
	results, err := l.Batch(r.e.Bounded(), calls)
	for i, result := range r.spread(calls, results, err) {
		r.e.Must(result.Err, fmt.Sprintf("call %d of a batch of %d, on a path of %d bytes", i, len(calls), len(calls[i].Path)))
		r.record(calls[i], result.Line)
		r.batched++
	}
	return calls
}

// turnDown puts a leave that must fail between other calls.
func (r *roster) turnDown(l bare, what string, bad driver.LineCall) {
	leaving, joining := somePaths(what+"-old", 2), somePaths(what+"-new", 2)
	r.must(l, joinsOn(leaving...)...)
	joins, leaves := joinsOn(joining...), r.leavesOn(leaving...)
	for path, err := range r.together(l, joins[0], leaves[0], bad, joins[1], leaves[1]) {
		if path == bad.Path {
			r.e.WantErr(err, driver.ErrNoEntry, "the leave of an entry that is "+what)
		} else {
			r.e.Must(err, "the call on "+path)
		}
		r.requireLine(path, "after a batch with an entry that is "+what)
	}
}

func batchSparesOthers(r *roster, l bare) {
	const foreign, reused = "/jobs/foreign", "/jobs/reused"
	r.alone(r.observer, joinsOn(foreign)...)
	r.turnDown(l, "foreign", leaveOf(foreign, r.head(foreign)))

	// A driver may give the next entry the same key.
	r.alone(l, joinsOn(reused)...)
	stale := leaveOf(reused, r.head(reused))
	r.alone(l, stale)
	r.alone(l, joinsOn(reused)...)
	r.turnDown(l, "gone", stale)
}

func batchMeetsEviction(r *roster, l bare) {
	paths := somePaths("evicted", 3)
	r.must(l, joinsOn(paths...)...)
	victim := paths[1]
	stale := leaveOf(victim, r.head(victim))
	r.e.Must(r.observer.Evict(r.e.Bounded(), victim, r.survey()[victim][0].Entry), "Evict")
	r.strikeOff(victim, *stale.Leave)
	for _, path := range paths {
		r.requireLine(path, "after the eviction from "+victim)
	}
	r.turnDown(l, "evicted", stale)
}

func batchAfterClose(r *roster, l bare) {
	r.endLease(l, func(stage.Entry) { r.e.Must(l.Close(r.e.Bounded()), "Close") })
}

func batchAfterExpiry(r *roster, l bare) {
	r.endLease(l, func(owned stage.Entry) {
		r.e.Operate("expire the lease", func(ctx context.Context) error { return r.e.Backend.ExpireLease(ctx, l.tap.NewestLease(), owned) })
	})
}

// endLease also shows that a batch's entries go with their lease.
func (r *roster) endLease(l bare, end func(owned stage.Entry)) {
	e, before := r.e, somePaths("before", 3)
	r.must(l, joinsOn(before...)...)
	late := joinsOn(somePaths("after", 2)...)
	e.Require(l.fits(late), "BatchLimit allows no batch of two joins")
	end(stage.Entry{Namespace: e.Namespace, Path: before[0], Token: r.head(before[0]).Token})
	for path := range r.lines {
		r.lines[path] = nil
	}
	results, err := l.Batch(e.Within(e.Timeout/4), late)
	for i, result := range r.spread(late, results, err) {
		e.Require(result.Err != nil, "a join in a batch has succeeded on an ended lease")
		r.requireLine(late[i].Path, "after the lease has ended")
	}
}

// survey returns all entries, by path.
func (r *roster) survey() map[string][]driver.EntryInfo {
	found := map[string][]driver.EntryInfo{}
	r.e.Must(r.observer.Survey(r.e.Bounded(), "/", true, func(lines ...driver.LineInfo) {
		for _, line := range lines {
			found[line.Path] = append(found[line.Path], line.Entries...)
		}
	}), "Survey")
	return found
}

func (r *roster) requireSurveyed() map[string][]driver.EntryInfo {
	found := r.survey()
	for path, want := range r.lines {
		var got []driver.Entry
		for _, info := range found[path] {
			got = append(got, info.Entry)
		}
		r.e.Require(slices.EqualFunc(got, want, sameEntry), "a survey shows %s as %s, want %s", path, describe(got), describe(want))
	}
	return found
}

// apartInSurveys has one entry leave, since a driver may keep the ages of several in one record.
func apartInSurveys(r *roster, l bare) {
	paths := somePaths("surveyed", 4)
	r.must(l, joinsOn(paths...)...)
	r.requireSurveyed()
	r.alone(l, r.leavesOn(paths[0])...)
	r.e.Eventually("a survey to show the age of each entry", func() bool {
		found := r.requireSurveyed()
		return !slices.ContainsFunc(paths[1:], func(path string) bool { return found[path][0].Since.IsZero() })
	})
}

// apartInData sets the data of two entries, as a revocation does, and has one of them leave.
func apartInData(r *roster, l bare) {
	e, paths := r.e, somePaths("revoked", 3)
	joins := joinsOn(paths...)
	r.must(l, joins...)
	for _, path := range paths[:2] {
		data := []byte("new on " + path)
		e.Must(r.observer.SetEntryData(e.Bounded(), path, r.list(path)[0], data), "SetEntryData")
		r.lines[path][0].Data = data
	}
	requireOriginals := func(joins []driver.LineCall) {
		found := r.requireSurveyed()
		for _, call := range joins {
			info := found[call.Path][0]
			unset := len(info.Original) == 0 && bytes.Equal(info.Data, call.Join.Data)
			e.Require(unset || bytes.Equal(info.Original, call.Join.Data), "the entry of %s joined with %q, and a survey says %q", call.Path, call.Join.Data, info.Original)
			data, _, err := l.WatchEntryData(e.Ctx, call.Path, r.head(call.Path))
			e.Require(err == nil && bytes.Equal(data, info.Data), "WatchEntryData on %s has returned %q and %v, want %q", call.Path, data, err, info.Data)
		}
	}
	requireOriginals(joins)
	r.alone(l, r.leavesOn(paths[0])...)
	requireOriginals(joins[1:])
	r.must(l, r.leavesOn(paths[1:]...)...)
}

func apartAsGuards(r *roster, l bare) {
	e, paths := r.e, somePaths("guard", 4)
	r.must(l, joinsOn(paths...)...)
	e.Must(l.create(e.Bounded(), "/n"), "Create")
	conds := make([]driver.Condition, len(paths))
	for i, path := range paths {
		conds[i] = driver.Condition{Version: driver.AnyVersion, Guards: []driver.Guard{{Path: path, Entry: r.head(path)}}}
	}
	r.must(l, r.leavesOn(paths[:2]...)...)
	r.must(l, joinsOn(paths[:2]...)...) // A driver may give these the same keys.
	for _, cond := range conds[:2] {
		e.WantErr(l.write("Set", "/n", cond), driver.ErrNoEntry, "Set whose guard has left")
	}
	for _, cond := range conds[2:] {
		e.Must(l.write("Set", "/n", cond), "Set whose guard is in line")
	}
}

func apartInSweeps(r *roster, l bare) {
	paths := somePaths("swept", 4)
	r.must(l, joinsOn(paths...)...)
	r.must(l, r.leavesOn(paths[:2]...)...)
	r.must(l, joinsOn(paths[0], paths[2])...)
	r.e.Must(l.Sweep(r.e.Bounded()), "Sweep")
}
