// Package contract has the cases that call a driver directly, as the core would.
package contract

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
)

// Cases are the cases of the section, in the order in which they start.
var Cases = slices.Concat(lineCases, addCases, batchCases, batchFaultCases, leaseCases, busyCases, cutOffCases, guardCases, lateCases, childFeedCases, nodeLockCases)

var lineCases = []stage.Case{
	{Name: "Join", Rule: "Join adds an entry at the back, with a new name, a higher token, and its kind and data", Run: joinAddsAnEntry},
	{Name: "Join/Idempotent", Rule: "a second Join with the same ID keeps the first one's entry", Run: joinIsIdempotent},
	{Name: "Join/Beside", Rule: "an entry that joins beside another stands directly behind it, and keeps that place", Run: joinBeside},
	{Name: "Leave", Rule: "Leave removes just the entry given, or returns ErrNoEntry", Run: leaveRemovesOneEntry},
	{Name: "Leave/Foreign", Rule: "Leave removes only an entry of its own lease", Run: leaveSparesOthers},
	{Name: "Sweep", Rule: "Sweep removes no entry that has not left", Needs: stage.HasSweeper, Run: sweepSparesEntries},
	{Name: "AwaitLeave", Rule: "AwaitLeave blocks until an entry has left, and returns those that have, in line order", Run: awaitLeaveReports},
	{Name: "AwaitLeave/OwnEntry", Rule: "AwaitLeave does not report an entry's leaving before the earlier loss of the caller's own", Run: awaitLeaveKeepsOrder},
	{Name: "WatchLine", Rule: "a line's Signal is closed by a change, or when the driver could miss one", Run: watchLineSignals},
	{Name: "EntryData", Rule: "an entry's data can be set and watched, and its place and token stay", Needs: stage.HasEntryData, Run: entryDataChanges},
}

// A bare lease is one that no session uses. Only its case renews it.
type bare struct {
	port.Facade
	*stage.Network
	e   *stage.Env
	tap *stage.Tap
	// closeLease is Lease.Close, for the last time. closeConn may follow it.
	closeLease func(context.Context)
	closeConn  func()
}

// openBare returns a bare lease that needs no renewal while a case lasts.
func openBare(e *stage.Env, name string) bare { return openBareFor(e, name, e.Patience) }

func openBareFor(e *stage.Env, name string, timeout time.Duration) bare {
	return openBareIn(e, name, e.Namespace, timeout)
}

func openBareIn(e *stage.Env, name, namespace string, timeout time.Duration) bare {
	l := bare{Network: e.NewNetwork(name), e: e}
	l.tap = stage.NewTap(e, name, l.Network)
	conn, err := l.tap.Connect(driver.Config{Namespace: namespace, SessionTimeout: timeout, Logger: slog.New(slog.DiscardHandler)})
	e.Must(err, "Connect")
	l.closeConn = sync.OnceFunc(func() { _ = conn.Close() })
	e.Cleanup(l.closeConn)
	// On a cluster, a first try may meet a server that is not ready.
	l.retry("OpenLease", func(ctx context.Context) (err error) {
		_, err = conn.OpenLease(ctx, func(error) {})
		return err
	})
	l.Facade = l.tap.Tapped()
	var closed atomic.Bool
	l.closeLease = func(ctx context.Context) {
		if !closed.Swap(true) {
			_ = l.Close(ctx) // It expires otherwise.
		}
	}
	e.Cleanup(func() {
		l.Reset()
		l.Heal()
		ctx, cancel := context.WithTimeout(context.Background(), e.Timeout)
		defer cancel()
		l.closeLease(ctx)
	})
	return l
}

// retry repeats a call that a fault may still be in the way of.
func (l bare) retry(method string, call func(context.Context) error) {
	var err error
	l.e.Poll(func() bool {
		err = call(l.e.Within(l.e.Patience / 4))
		return err == nil
	}, func() string { return method + " to succeed (" + err.Error() + ")" })
}

// join makes a request, and returns its entry.
func (l bare) join(req driver.JoinRequest) driver.Entry {
	line, err := l.Join(l.e.Bounded(), stage.Path, req)
	l.e.Must(err, "Join")
	own := slices.IndexFunc(line, func(entry driver.Entry) bool { return entry.ID == req.ID })
	l.e.Require(own >= 0, "Join has returned a line without the ID %s: %+v", req.ID, line)
	l.e.Logf("%s: joined as %s, token %d", l.Owner, line[own].Name, line[own].Token)
	return line[own]
}

func (l bare) enter(kind driver.Kind) driver.Entry {
	return l.join(driver.JoinRequest{ID: stage.NewID(), Kind: kind})
}

func (l bare) leave(entry driver.Entry) {
	l.e.Logf("%s: removes %s", l.Owner, entry.Name)
	l.e.Must(l.Leave(l.e.Bounded(), stage.Path, entry), "Leave")
}

// requireListed requires that the line is just these entries, and returns it.
func (l bare) requireListed(want ...driver.Entry) []driver.Entry {
	line, err := l.List(l.e.Bounded(), stage.Path, len(want))
	l.e.Must(err, "List")
	l.e.Require(slices.Equal(entryNames(line), entryNames(want)), "List has returned %q, want %q", entryNames(line), entryNames(want))
	for i, entry := range line {
		l.e.Require(entry.Token == want[i].Token, "%s joined with the token %d, and is listed with %d", entry.Name, want[i].Token, entry.Token)
	}
	return line
}

func entryNames(line []driver.Entry) []string {
	names := make([]string, len(line))
	for i, entry := range line {
		names[i] = entry.Name
	}
	return names
}

// watchLeave calls AwaitLeave in the background.
func (l bare) watchLeave(entries ...driver.Entry) <-chan []string {
	left := make(chan []string, 1)
	l.e.Spawn(func() {
		gone, err := l.AwaitLeave(l.e.Ctx, stage.Path, entries)
		l.e.Must(err, "AwaitLeave")
		left <- entryNames(gone)
	})
	return left
}

func joinAddsAnEntry(e *stage.Env) {
	leases := []bare{openBare(e, "a"), openBare(e, "b")}
	leases[0].requireListed()
	last := leases[0].enter(driver.Lock)
	e.Keep(stage.RuleFencing, last.Token > 0, "the first token is 0")
	leases[0].leave(last)
	names := []string{last.Name}

	kinds := []driver.Kind{driver.Write, driver.Lock, driver.Read, driver.Permit, driver.Latch}
	data := [][]byte{[]byte("text"), nil, {0, 0xff, '\n'}, []byte(`{"a":"/"}`), bytes.Repeat([]byte("x"), 1024)}
	var joined []driver.Entry
	for i, kind := range kinds {
		entry := leases[i%2].join(driver.JoinRequest{ID: stage.NewID(), Kind: kind, Data: data[i]})
		e.Keep(stage.RuleFencing, entry.Token > last.Token, "the token %d follows %d", entry.Token, last.Token)
		e.Require(!slices.Contains(names, entry.Name), "the name %q is used again", entry.Name)
		last, names, joined = entry, append(names, entry.Name), append(joined, entry)
	}
	for _, l := range leases {
		for i, entry := range l.requireListed(joined...) {
			e.Require(entry.Kind == kinds[i], "entry %d has the kind %q, want %q", i, entry.Kind, kinds[i])
			e.Require(bytes.Equal(entry.Data, data[i]), "entry %d has the data %q, want %q", i, entry.Data, data[i])
		}
	}
	line, err := leases[0].Join(e.Bounded(), stage.Path, driver.JoinRequest{ID: stage.NewID(), Kind: driver.Lock})
	e.Must(err, "Join")
	e.Require(len(line) == len(joined)+1 && slices.Equal(entryNames(line[:len(joined)]), entryNames(joined)),
		"Join has returned %q behind %q", entryNames(line), entryNames(joined))
}

func joinIsIdempotent(e *stage.Env) {
	l := openBare(e, "a")
	req := driver.JoinRequest{ID: stage.NewID(), Kind: driver.Lock}
	first, behind := l.join(req), l.enter(driver.Lock)
	req.Try++
	again := l.join(req)
	e.Require(again.Name == first.Name && again.Token == first.Token, "the entry was %+v, and is now %+v", first, again)
	l.requireListed(first, behind)

	// The first try may never have arrived.
	l.requireListed(first, behind, l.join(driver.JoinRequest{ID: stage.NewID(), Kind: driver.Lock, Try: 1}))
}

func joinBeside(e *stage.Env) {
	l, other := openBare(e, "a"), openBare(e, "b")
	writer, waiter := l.enter(driver.Write), other.enter(driver.Write)
	reader := l.join(driver.JoinRequest{ID: stage.NewID(), Kind: driver.Read, Beside: &writer})
	other.requireListed(writer, reader, waiter)
	l.leave(writer)
	other.requireListed(reader, waiter)
}

func leaveRemovesOneEntry(e *stage.Env) {
	l := openBare(e, "a")
	first, second, third := l.enter(driver.Lock), l.enter(driver.Lock), l.enter(driver.Lock)
	l.leave(second)
	l.requireListed(first, third)
	// A driver may give the next entry the same key, and a Leave may come late.
	next := l.enter(driver.Lock)
	e.WantErr(l.Leave(e.Bounded(), stage.Path, second), driver.ErrNoEntry, "a second Leave")
	l.leave(driver.Entry{ID: third.ID})
	l.requireListed(first, next)
	l.leave(next)
	e.WantErr(l.Leave(e.Bounded(), stage.Path, driver.Entry{ID: stage.NewID()}), driver.ErrNoEntry, "Leave with an ID that never joined")
	l.requireListed(first)
}

func leaveSparesOthers(e *stage.Env) {
	l, other := openBare(e, "a"), openBare(e, "b")
	foreign, own := other.enter(driver.Lock), l.enter(driver.Lock)
	e.WantErr(l.Leave(e.Bounded(), stage.Path, foreign), driver.ErrNoEntry, "Leave with another lease's entry")
	e.WantErr(l.Leave(e.Bounded(), stage.Path, driver.Entry{ID: foreign.ID}), driver.ErrNoEntry, "Leave with the ID of another lease's entry")
	l.requireListed(foreign, own)
	other.leave(foreign)
}

func sweepSparesEntries(e *stage.Env) {
	l, other := openBare(e, "a"), openBare(e, "b")
	l.leave(l.enter(driver.Lock)) // A driver may give the next entry the same key.
	own, foreign := l.enter(driver.Lock), other.enter(driver.Lock)
	e.Must(l.Sweep(e.Bounded()), "Sweep")
	l.requireListed(own, foreign)
}

func awaitLeaveReports(e *stage.Env) {
	l, other := openBare(e, "a"), openBare(e, "b")
	first, second, third := other.enter(driver.Lock), other.enter(driver.Lock), other.enter(driver.Lock)
	own := l.enter(driver.Lock)
	line := l.requireListed(first, second, third, own)

	left := l.watchLeave(line[1:]...)
	other.leave(first)
	other.enter(driver.Lock)
	e.Settle()
	e.Require(len(left) == 0, "AwaitLeave has returned while all its entries are in line")
	other.leave(third)
	got := stage.Receive(e, left, "AwaitLeave to return")
	e.Require(slices.Equal(got, []string{third.Name}), "AwaitLeave has returned %q, want only %q", got, third.Name)

	got = stage.Receive(e, l.watchLeave(line...), "AwaitLeave to return for entries that left before the call")
	e.Require(slices.ContainsFunc([][]string{{first.Name}, {third.Name}, {first.Name, third.Name}}, func(want []string) bool { return slices.Equal(got, want) }),
		"AwaitLeave has returned %q, after %q and %q left", got, first.Name, third.Name)

	left = l.watchLeave(line[1], own)
	e.Must(other.Close(e.Bounded()), "Close")
	got = stage.Receive(e, left, "AwaitLeave to return when an entry's lease has ended")
	e.Require(slices.Equal(got, []string{second.Name}), "AwaitLeave has returned %q, want only %q", got, second.Name)
}

func awaitLeaveKeepsOrder(e *stage.Env) {
	l, other := openBare(e, "a"), openBare(e, "b")
	for _, watchFirst := range []bool{true, false} {
		ahead, own := other.enter(driver.Lock), l.enter(driver.Lock)
		line := l.requireListed(ahead, own)
		var left <-chan []string
		if watchFirst {
			left = l.watchLeave(line...)
			e.Settle()
		}
		l.leave(own)
		other.leave(ahead)
		if !watchFirst {
			left = l.watchLeave(line...)
		}
		got := stage.Receive(e, left, "AwaitLeave to return")
		e.Require(slices.Contains(got, own.Name), "AwaitLeave has returned %q, without %q, which left first", got, own.Name)
	}
}

func watchLineSignals(e *stage.Env) {
	l, other := openBare(e, "a"), openBare(e, "b")
	var entry driver.Entry
	for _, change := range []struct {
		what string
		make func()
	}{
		{"a path's first entry", func() { entry = other.enter(driver.Lock) }},
		{"a leave", func() { other.leave(entry) }},
		{"a join during an outage", func() {
			l.Refuse()
			other.enter(driver.Lock)
			l.Heal()
		}},
		{"the end of an entry's lease", func() { e.Must(other.Close(e.Bounded()), "Close") }},
	} {
		var signal driver.Signal
		l.retry("WatchLine", func(context.Context) (err error) {
			signal, err = l.WatchLine(e.Ctx, stage.Path)
			return err
		})
		change.make()
		stage.Receive(e, signal, "the Signal of "+change.what)
	}
}

func entryDataChanges(e *stage.Env) {
	l, other := openBare(e, "a"), openBare(e, "b")
	own, behind := l.join(driver.JoinRequest{ID: stage.NewID(), Kind: driver.Write, Data: []byte("old")}), other.enter(driver.Lock)
	foreign := other.requireListed(own, behind)[0]

	data, signal, err := l.WatchEntryData(e.Ctx, stage.Path, own)
	e.Must(err, "WatchEntryData")
	e.Require(string(data) == "old", "the data is %q, want old", data)
	e.Must(other.SetEntryData(e.Bounded(), stage.Path, foreign, []byte("new")), "SetEntryData")
	stage.Receive(e, signal, "the Signal of new data")
	changed := l.requireListed(own, behind)[0]
	e.Require(string(changed.Data) == "new" && changed.Kind == driver.Write, "the entry is now %+v", changed)

	// It is still its lease's, and is not brought back.
	e.Must(l.Close(e.Bounded()), "Close")
	e.WantErr(other.SetEntryData(e.Bounded(), stage.Path, foreign, nil), driver.ErrNoEntry, "SetEntryData on an entry that has left")
	_, _, err = other.WatchEntryData(e.Ctx, stage.Path, foreign)
	e.WantErr(err, driver.ErrNoEntry, "WatchEntryData on an entry that has left")
	other.requireListed(behind)
}
