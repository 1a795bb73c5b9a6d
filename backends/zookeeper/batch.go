package zookeeper

import (
	"context"
	"errors"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

const (
	// batchBytes is the size that a batch aims at, and maxBatchBytes is what it may reach. The
	// server's log of a transaction is larger than the request, and has the same limit.
	batchBytes    = 256 << 10
	maxBatchBytes = maxRequest / 2
	// editBytes is a guess at what an edit has beside its parent's path: an entry's name and an ACL.
	editBytes = 256
)

func (l *lease) BatchLimit(call driver.LineCall) int {
	dir, g := l.full(call.Path), l.forecast.guess(call.Path)
	limit := batchBytes / ((g.quiet + 1) * (len(dir) + editBytes))
	switch {
	case call.Join != nil && (l.isReserved(dir) || l.long.Crowded(dir) || l.history.Err() != nil):
		return 0
	case call.Join != nil:
		return min(limit, g.members, batchBytes/max(len(call.Join.Data), 1))
	case isLatch(*call.Leave): // It may have to shed a pin.
		return 0
	case g.quiet > 0 && l.hasContainers(call.Leave.ID):
		return min(limit, g.members)
	}
	return limit
}

// A batch is one transaction, and the reads of its joins.
type batch struct {
	*lease
	edits    []edit
	joins    []*joining // by call, and nil for a leave
	removals []string   // by call, the path of an entry that leaves
	cost     int        // of the new entries
}

// Batch goes by the forecast alone. If any guess is wrong, each call finds out the truth by itself.
func (l *lease) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	b := &batch{lease: l, joins: make([]*joining, len(calls)), removals: make([]string, len(calls))}
	err := b.plan(calls)
	if err == nil {
		err = b.apply(ctx)
	}
	results := make([]driver.LineResult, len(calls))
	for i, call := range calls {
		if j := b.joins[i]; j != nil {
			results[i].Line, results[i].Err = j.finish(ctx, err)
		} else if err == nil {
			l.budget.free(b.removals[i])
			results[i].Err = l.left(call.Leave.ID, nil)
		}
	}
	switch {
	case driverr.Answered(err):
		return nil, driver.ErrSendAlone
	case err != nil:
		return nil, err
	}
	return results, nil
}

// plan turns the calls into edits. It fails if one of them needs more than that.
func (b *batch) plan(calls []driver.LineCall) error {
	entryACL, containerACL := encodeACL(b.ownACL()), b.containerACL()
	b.edits = make([]edit, 0, 2*len(calls))
	for i, call := range calls {
		if call.Leave != nil {
			containers, own := b.depart(call.Leave.ID)
			if !own || call.Leave.Name == "" || isLatch(*call.Leave) {
				return driver.ErrSendAlone
			}
			b.removals[i] = b.full(call.Path) + "/" + call.Leave.Name
			b.edits = appendRemoval(b.edits, b.removals[i], containers)
			continue
		}
		j, err := b.beginJoin(call.Path, *call.Join, true, entryACL)
		if b.joins[i] = j; err != nil || b.isReserved(j.dir) {
			return driver.ErrSendAlone
		}
		b.edits, b.cost = j.appendCreates(b.edits, j.guess.missing, containerACL), b.cost+j.cost()
	}
	return nil
}

// apply makes the trip, and gives each join its answers.
func (b *batch) apply(ctx context.Context) (err error) {
	size, joins := 0, slices.DeleteFunc(slices.Clone(b.joins), func(j *joining) bool { return j == nil })
	for _, e := range b.edits {
		size += e.size()
	}
	mayJoin := len(joins) == 0 || b.ensembles.Err() == nil && b.history.Err() == nil
	if size > maxBatchBytes || !mayJoin || !b.budget.reserve(b.cost, b.maxEphemeral) {
		return driver.ErrSendAlone
	}
	defer func() {
		for _, j := range joins {
			b.budget.settle(j.cost(), j.entry, err)
		}
	}()

	t := &trip{frames: make([]byte, 0, size), entries: make([]*ownEntry, len(joins))}
	t.write(b.edits)
	for i, j := range joins {
		t.entries[i] = j.own
		j.addReads(t, j.firstChoice())
	}
	if err := b.send(ctx, t); err != nil {
		return err
	}
	r := t.next(ctx)
	entries, err := r.outcome(b.edits)
	if err != nil {
		return b.end(ctx, t, err)
	}
	var denied []*joining
	for i, j := range joins {
		j.succeed(entries[i], r.zxid, j.guess.missing)
		j.takeReads(ctx, t, j.firstChoice())
		j.learn()
		if errors.Is(j.listErr, driver.ErrDenied) {
			denied = append(denied, j)
		}
	}
	if len(denied) == 0 {
		return b.end(ctx, t, nil)
	}
	if errors.Is(b.end(ctx, t, denied[0].listErr), errNewPassword) {
		for _, j := range denied {
			j.listErr = errNewPassword
		}
	}
	return nil
}
