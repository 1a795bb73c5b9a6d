package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/wait"
)

// A server logs the end of a session as one transaction that names all its ephemeral
// nodes. With default settings it cannot read one of 2 MiB back, and then neither
// restarts nor keeps its followers (ZOOKEEPER-4306).
const defaultMaxEphemeralBytes = 1536 << 10

// recountEvery spaces out the questions that a lease at its limit asks the server.
const recountEvery = time.Second

// cost is what a path takes up in that transaction.
func cost(path string) int { return len(path) + 4 }

func costOfCreate(path string, flags int32) int {
	switch {
	case flags&zk.FlagEphemeral == 0:
		return 0
	case flags&zk.FlagSequence != 0:
		return cost(path + "0000000000")
	}
	return cost(path)
}

// A budget counts a lease's ephemeral nodes, entries included. It counts too many if
// others delete them or replies are lost, until a recount.
type budget struct {
	recounting wait.Slots // one at a time
	recounted  time.Time  // guarded by that

	mu      sync.Mutex
	used    int
	doubt   int               // the part of used for creates that got no answer
	made    map[string]uint64 // by path, the serial of the create
	serials uint64
}

func newBudget() *budget {
	return &budget{recounting: make(wait.Slots, 1), made: map[string]uint64{}}
}

// reserve counts a create that is about to be sent, if it fits.
func (b *budget) reserve(size, limit int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used+size > limit {
		return false
	}
	b.used += size
	return true
}

// settle replaces a reservation with the outcome of its create.
func (b *budget) settle(size int, path string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.serials++
	if driverr.InDoubt(err) {
		b.doubt += size
		return
	}
	if b.used -= size; err == nil {
		b.add(path)
	}
}

// add counts a node. The caller holds b.mu.
func (b *budget) add(path string) {
	if _, counted := b.made[path]; !counted {
		b.used += cost(path)
	}
	b.made[path] = b.serials
}

// free stops counting a node that has gone.
func (b *budget) free(path string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, counted := b.made[path]; counted {
		delete(b.made, path)
		b.used -= cost(path)
	}
}

// untouched reports whether the lease has never sent a create.
func (b *budget) untouched() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.serials == 0
}

// recount puts what list returns in the place of all that was settled before it.
func (b *budget) recount(list func() ([]string, error)) ([]string, error) {
	b.mu.Lock()
	serials, doubt := b.serials, b.doubt
	b.mu.Unlock()
	paths, err := list()
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used, b.doubt = b.used-doubt, b.doubt-doubt
	maps.DeleteFunc(b.made, func(path string, serial uint64) bool {
		if serial <= serials {
			b.used -= cost(path)
		}
		return serial <= serials
	})
	for _, path := range paths {
		b.add(path)
	}
	return paths, nil
}

// create starts to make a node, within the budget if it is ephemeral.
func (l *lease) create(ctx context.Context, b bulk, req zk.CreateRequest, made *string) *call {
	op := func() (err error) {
		*made, err = l.client.Create(req.Path, notNull(req.Data), req.Flags, req.Acl)
		return err
	}
	if req.Flags&zk.FlagEphemeral == 0 {
		return l.start(ctx, b, nil, op)
	}
	size, c := costOfCreate(req.Path, req.Flags), newCall()
	if err := l.reserve(ctx, size); err != nil {
		c.finish(err)
		return c
	}
	l.launch(ctx, b, nil, op, func(err error) {
		l.budget.settle(size, *made, err)
		c.finish(err)
	})
	return c
}

// reserve comes before every request that makes an ephemeral node.
func (l *lease) reserve(ctx context.Context, size int) error {
	if err := l.history.Await(ctx); err != nil {
		return err
	}
	if l.budget.reserve(size, l.maxEphemeral) {
		return nil
	}
	_, err := l.recount(ctx, recountEvery)
	if errors.Is(err, errUnimplemented) { // A server before 3.6 cannot list them, and has no such limit.
		l.budget.reserve(size, math.MaxInt)
		return nil
	}
	if err != nil {
		return driver.NotApplied(err)
	}
	if l.budget.reserve(size, l.maxEphemeral) {
		return nil
	}
	return refused(fmt.Sprintf("the paths of this session's locks and ephemeral nodes would exceed %s, which is %d; "+
		"use more sessions, or raise it together with the servers' jute.maxbuffer", paramMaxEphemeral, l.maxEphemeral))
}

// recount has the server list the lease's ephemeral nodes, unless it did so lately.
func (l *lease) recount(ctx context.Context, lately time.Duration) ([]string, error) {
	if err := l.budget.recounting.Take(ctx); err != nil {
		return nil, err
	}
	defer l.budget.recounting.Free()
	if time.Since(l.budget.recounted) < lately {
		return nil, nil
	}
	paths, err := l.budget.recount(func() ([]string, error) { return l.listEphemerals(ctx) })
	if err == nil {
		l.budget.recounted = time.Now()
	}
	return paths, err
}

func (l *lease) listEphemerals(ctx context.Context) ([]string, error) {
	if l.cannotList.Load() {
		return nil, errUnimplemented
	}
	k, err := l.awaitLink(ctx)
	if err == nil {
		err = l.confirm(ctx, k) // Creates from earlier links have been served by then, or never will be.
	}
	if err != nil {
		return nil, err
	}
	var paths []string
	c := newCall()
	k.wire.ask(opGetEphemerals, appendString(nil, "/"), func(body []byte, err error) {
		if errors.Is(err, errUnimplemented) {
			l.cannotList.Store(true) // Such a server also hangs up, so it is asked only once.
		}
		if err == nil {
			paths, err = parseStrings(body)
		}
		c.finish(err)
	})
	if err := k.wait(ctx, c); err != nil {
		return nil, err
	}
	return paths, nil
}

// Sweep looks once on each link but the first, since a restore breaks the connection.
func (l *lease) Sweep(ctx context.Context) error {
	k, err := l.awaitLink(ctx)
	if err != nil || k.swept {
		return err
	}
	if !l.budget.untouched() {
		err = swap(l.removeStrays(ctx), errUnimplemented, nil)
	}
	k.swept = err == nil
	return err
}

// removeStrays deletes the lease's entries that it does not know.
func (l *lease) removeStrays(ctx context.Context) error {
	paths, err := l.recount(ctx, 0)
	if err != nil {
		return err
	}
	for _, path := range paths {
		_, name := names.Split(path)
		entry, isEntry := parseName(name)
		l.mu.Lock()
		known := l.entries[entry.id] != nil
		l.mu.Unlock()
		if isEntry && !known {
			if err := l.deleteEntry(ctx, path); err != nil && !driverr.Answered(err) {
				return err
			}
		}
	}
	return nil
}
