package contract

import (
	"bytes"
	"context"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
)

var addCases = []stage.Case{
	{Name: "Add", Rule: "Add makes an entry as Join does, and returns it as a listing would show it", Needs: stage.HasAdder, Run: addMakesAnEntry},
	{Name: "Add/Idempotent", Rule: "an Add and a Join with the same ID make one entry between them", Needs: stage.HasAdder, Run: addIsIdempotent},
	{Name: "Add/Late", Rule: "an Add that arrives after its ID has left makes no entry", Needs: stage.HasAdder, Run: addArrivesLate},
}

func (l bare) tryAdd(ctx context.Context, req driver.JoinRequest) (driver.Entry, error) {
	return l.Add(ctx, stage.Path, req)
}

func (l bare) add(req driver.JoinRequest) driver.Entry {
	entry, err := l.tryAdd(l.e.Bounded(), req)
	l.e.Must(err, "Add")
	l.e.Require(entry.ID == req.ID && entry.Kind == req.Kind, "Add of %+v has returned %+v", req, entry)
	l.e.Logf("%s: added %s, token %d", l.Owner, entry.Name, entry.Token)
	return entry
}

func addMakesAnEntry(e *stage.Env) {
	l, other := openBare(e, "a"), openBare(e, "b")
	writer := l.add(driver.JoinRequest{ID: stage.NewID(), Kind: driver.Write, Data: []byte("text")})
	waiter := other.enter(driver.Lock)
	last := l.add(driver.JoinRequest{ID: stage.NewID(), Kind: driver.Latch})
	e.Keep(stage.RuleFencing, 0 < writer.Token && writer.Token < waiter.Token && waiter.Token < last.Token,
		"the tokens are %d, %d and %d", writer.Token, waiter.Token, last.Token)
	reader := l.add(driver.JoinRequest{ID: stage.NewID(), Kind: driver.Read, Beside: &writer})
	data := other.requireListed(writer, reader, waiter, last)[0].Data
	e.Require(bytes.Equal(data, []byte("text")), "the entry has the data %q, want text", data)
	l.leave(writer)
	l.leave(driver.Entry{ID: last.ID})
	other.requireListed(reader, waiter)
}

func addIsIdempotent(e *stage.Env) {
	l := openBare(e, "a")
	var entries []driver.Entry
	for _, tries := range [][2]func(driver.JoinRequest) driver.Entry{{l.add, l.add}, {l.add, l.join}, {l.join, l.add}} {
		req := driver.JoinRequest{ID: stage.NewID(), Kind: driver.Lock}
		first := tries[0](req)
		req.Try++
		again := tries[1](req)
		e.Require(again.Name == first.Name && again.Token == first.Token, "the entry was %+v, and is now %+v", first, again)
		entries = append(entries, first)
	}
	// The first try may never have arrived.
	l.requireListed(append(entries, l.add(driver.JoinRequest{ID: stage.NewID(), Kind: driver.Lock, Try: 1}))...)
}

func addArrivesLate(e *stage.Env) {
	l := openBare(e, "a")
	head := l.enter(driver.Lock) // So the first request of the next call is the one that makes an entry.
	req := driver.JoinRequest{ID: stage.NewID(), Kind: driver.Lock}
	adding, giveUp := context.WithCancel(e.Ctx)
	l.Drop(faultproxy.Requests)
	returned := e.Spawn(func() { _, _ = l.tryAdd(adding, req) })
	deliver := l.Strand()
	giveUp()
	stage.Receive(e, returned, "Add to return")
	l.retry("Leave", func(ctx context.Context) error {
		return except(l.Leave(ctx, stage.Path, driver.Entry{ID: req.ID}), driver.ErrNoEntry)
	})
	deliver()
	e.Settle()
	l.requireListed(head)
}
