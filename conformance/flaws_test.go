package conformance_test

import (
	"context"
	"crypto/rand"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// Each type here is a working lease with one mistake.

// rewritten passes every line that it returns through rewrite.
type rewritten struct {
	driver.Lease
	rewrite func(line []driver.Entry) []driver.Entry
}

func (l rewritten) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	line, err := l.Lease.Join(ctx, path, req)
	return l.rewrite(line), err
}

func (l rewritten) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	line, err := l.Lease.List(ctx, path, detail)
	return l.rewrite(line), err
}

func positionsAsTokens(line []driver.Entry) []driver.Entry {
	for i := range line {
		line[i].Token = uint64(i + 1)
	}
	return line
}

func newestWaiterFirst(line []driver.Entry) []driver.Entry {
	slices.Reverse(line[min(1, len(line)):])
	return line
}

func withoutKinds(line []driver.Entry) []driver.Entry {
	for i := range line {
		line[i].Kind = driver.Lock
	}
	return line
}

// joinSeesNobody still shows the lease's own entries. The core would take those for deleted,
// and end their holds, which could hide the overlap.
type joinSeesNobody struct {
	driver.Lease
	own sync.Map // by ID
}

func seeingNobody(_ *testing.T, l driver.Lease) driver.Lease { return &joinSeesNobody{Lease: l} }

func (l *joinSeesNobody) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	l.own.Store(req.ID, true)
	line, err := l.Lease.Join(ctx, path, req)
	return slices.DeleteFunc(line, func(e driver.Entry) bool {
		_, own := l.own.Load(e.ID)
		return !own
	}), err
}

type joinsAgain struct{ driver.Lease }

func (l joinsAgain) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	if req.Try == 0 {
		return l.Lease.Join(ctx, path, req)
	}
	line, err := l.Lease.Join(ctx, path, driver.JoinRequest{ID: rand.Text(), Kind: req.Kind, Data: req.Data})
	for i := range line {
		line[i].ID = ""
	}
	if err == nil {
		line[len(line)-1].ID = req.ID
	}
	return line, err
}

type ignoresBeside struct{ driver.Lease }

func (l ignoresBeside) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	req.Beside = nil
	return l.Lease.Join(ctx, path, req)
}

type ignoresTry struct{ driver.Lease }

func (l ignoresTry) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	req.Try = 0
	return l.Lease.Join(ctx, path, req)
}

// admitsLateJoins removes an unreported entry only if it is there already.
type admitsLateJoins struct{ driver.Lease }

func (l admitsLateJoins) Leave(ctx context.Context, path string, e driver.Entry) error {
	if e.Name == "" {
		e.Name = "unknown"
	}
	return l.Lease.Leave(ctx, path, e)
}

// flawedAdd passes each request to Add through alter.
type flawedAdd struct {
	driver.Lease
	alter func(*driver.JoinRequest)
}

func (l flawedAdd) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	id := req.ID
	l.alter(&req)
	made, err := l.Lease.(driver.Adder).Add(ctx, path, req)
	made.ID = id
	return made, err
}

func dropData(req *driver.JoinRequest) { req.Data = nil }

func forgetRetries(req *driver.JoinRequest) {
	if req.Try > 0 {
		req.ID = rand.Text()
	}
}

// hideID keeps a Leave from turning the request away.
func hideID(req *driver.JoinRequest) { req.ID = rand.Text() }

// sweepsTooMuch takes every entry of the lease for one that a restore brought back.
type sweepsTooMuch struct{ driver.Lease }

func (l sweepsTooMuch) Sweep(ctx context.Context) error {
	line, err := l.List(ctx, stage.Path, 0)
	for _, e := range line {
		_ = l.Leave(ctx, stage.Path, e) // Another lease's is refused.
	}
	return err
}

type sweepsNothing struct{ driver.Lease }

func (sweepsNothing) Sweep(context.Context) error { return nil }

type neverLeaves struct{ driver.Lease }

func (neverLeaves) Leave(context.Context, string, driver.Entry) error { return nil }

type outlivesClose struct{ driver.Lease }

func (outlivesClose) Close(context.Context) error { return nil }

type overstatesTimeout struct{ driver.Lease }

func (l overstatesTimeout) Timeout() time.Duration { return l.Lease.Timeout() * 3 / 2 }

type neverRenews struct{ driver.Lease }

func (neverRenews) Renew(context.Context) (time.Time, error) { return time.Now(), nil }

// renewsUnconfirmed sends each renewal, and takes silence for success.
type renewsUnconfirmed struct{ driver.Lease }

func (l renewsUnconfirmed) Renew(ctx context.Context) (time.Time, error) {
	sent := time.Now()
	_, _ = l.Lease.Renew(ctx)
	return sent, nil
}

// dropsWakeUps sees only the entries that had left before the call.
type dropsWakeUps struct{ driver.Lease }

func (l dropsWakeUps) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	glance, cancel := context.WithCancel(ctx)
	cancel()
	if left, err := l.Lease.AwaitLeave(glance, path, entries); err == nil {
		return left, nil
	}
	<-ctx.Done()
	return nil, ctx.Err()
}

// watchesOnlyTheFirst does not watch its own entry behind another.
type watchesOnlyTheFirst struct{ driver.Lease }

func (l watchesOnlyTheFirst) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	return l.Lease.AwaitLeave(ctx, path, entries[:1])
}

type neverSignals struct{ driver.Lease }

func (neverSignals) WatchLine(context.Context, string) (driver.Signal, error) {
	return make(chan struct{}), nil
}

type panicsInWatch struct{ driver.Lease }

func (panicsInWatch) AwaitLeave(context.Context, string, []driver.Entry) ([]driver.Entry, error) {
	panic("out of cheese")
}

type hangsInLeave struct {
	driver.Lease
	testOver <-chan struct{}
}

func (l hangsInLeave) Leave(context.Context, string, driver.Entry) error {
	<-l.testOver
	return nil
}

// The types below embed full, so they have nodes.

// wrapFull is wrap for those.
func wrapFull[L interface {
	~struct{ full }
	driver.Lease
}](_ *testing.T, l driver.Lease) driver.Lease {
	return L{fullOf(l)}
}

// A matcher says whether a query for one path finds another.
type matcher func(asked, stored string) bool

// wildcards matches as SQL's LIKE or a shell does, with one character for each wildcard.
func wildcards(chars string) matcher {
	return func(asked, stored string) bool {
		pattern := regexp.QuoteMeta(asked)
		for _, c := range chars {
			pattern = strings.ReplaceAll(pattern, regexp.QuoteMeta(string(c)), ".")
		}
		return regexp.MustCompile("^" + pattern + "$").MatchString(stored)
	}
}

// prefixes takes /a/b and /ab for /a.
func prefixes(asked, stored string) bool { return strings.HasPrefix(stored, asked) }

func first255Bytes(asked, stored string) bool {
	return asked[:min(len(asked), 255)] == stored[:min(len(stored), 255)]
}

// matchesLoosely finds the entries and children of other paths too.
type matchesLoosely struct {
	full
	matches matcher
	paths   *sync.Map // all that any lease has written to
}

func matching(m matcher) flaw {
	paths := &sync.Map{}
	return func(_ *testing.T, l driver.Lease) driver.Lease { return matchesLoosely{fullOf(l), m, paths} }
}

func (l matchesLoosely) lookalikes(path string) (others []string) {
	for other := range l.paths.Range {
		if other != path && l.matches(path, other.(string)) {
			others = append(others, other.(string))
		}
	}
	return others
}

func (l matchesLoosely) Join(ctx context.Context, path string, req driver.JoinRequest) (all []driver.Entry, err error) {
	l.paths.Store(path, true)
	for _, other := range l.lookalikes(path) {
		line, _ := l.List(ctx, other, 0)
		all = append(all, line...)
	}
	line, err := l.full.Join(ctx, path, req)
	return append(all, line...), err
}

func (l matchesLoosely) AwaitLeave(ctx context.Context, _ string, _ []driver.Entry) ([]driver.Entry, error) {
	<-ctx.Done() // The other paths' entries stay.
	return nil, ctx.Err()
}

func (l matchesLoosely) Create(ctx context.Context, path string, req driver.CreateRequest) (string, error) {
	l.paths.Store(path, true)
	return l.full.Create(ctx, path, req)
}

func (l matchesLoosely) Children(ctx context.Context, path string) ([]string, error) {
	all, err := l.full.Children(ctx, path)
	for _, other := range l.lookalikes(path) {
		children, _ := l.full.Children(ctx, other)
		all = append(all, children...)
	}
	return all, err
}

// checksGuardsFirst looks at the guards of one method, and then writes without them.
type checksGuardsFirst struct {
	full
	method string
}

func checkingFirst(method string) flaw {
	return func(_ *testing.T, l driver.Lease) driver.Lease { return checksGuardsFirst{fullOf(l), method} }
}

func (l checksGuardsFirst) check(ctx context.Context, method string, cond *driver.Condition) error {
	if method != l.method {
		return nil
	}
	for _, g := range cond.Guards {
		line, err := l.List(ctx, g.Path, 0)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(line, func(e driver.Entry) bool { return e.Name == g.Entry.Name }) {
			return driver.ErrNoEntry
		}
	}
	cond.Guards = nil
	return wait.Sleep(ctx, time.Millisecond)
}

func (l checksGuardsFirst) Set(ctx context.Context, path string, data []byte, cond driver.Condition) (int64, error) {
	if err := l.check(ctx, "Set", &cond); err != nil {
		return 0, err
	}
	return l.full.Set(ctx, path, data, cond)
}

func (l checksGuardsFirst) Delete(ctx context.Context, path string, cond driver.Condition) error {
	if err := l.check(ctx, "Delete", &cond); err != nil {
		return err
	}
	return l.full.Delete(ctx, path, cond)
}

type checksOneGuard struct{ full }

func (l checksOneGuard) Set(ctx context.Context, path string, data []byte, cond driver.Condition) (int64, error) {
	cond.Guards = cond.Guards[:min(1, len(cond.Guards))]
	return l.full.Set(ctx, path, data, cond)
}

// unnumbered lets a wired lease's Create or Delete land however late. It reads first,
// so the write is not the call's first request.
type unnumbered struct{ full }

func withoutNumbers(_ *testing.T, l driver.Lease) driver.Lease {
	return unnumbered{fullOf(l.(numbered).routed)}
}

func (l unnumbered) Delete(ctx context.Context, path string, cond driver.Condition) error {
	if _, err := l.Get(ctx, path); err != nil {
		return err
	}
	return l.full.Delete(ctx, path, cond)
}

// leavesForAnyone removes an entry whichever lease has made it.
type leavesForAnyone struct {
	driver.Lease
	owners *sync.Map // by entry ID
	// unreported limits the mistake to an entry that has only its ID.
	unreported bool
}

func leavingForAnyone(unreported bool) flaw {
	owners := &sync.Map{}
	return func(_ *testing.T, l driver.Lease) driver.Lease { return leavesForAnyone{l, owners, unreported} }
}

func (l leavesForAnyone) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	l.owners.Store(req.ID, l.Lease)
	return l.Lease.Join(ctx, path, req)
}

func (l leavesForAnyone) Leave(ctx context.Context, path string, e driver.Entry) error {
	if owner, ok := l.owners.Load(e.ID); ok && (e.Name == "" || !l.unreported) {
		return owner.(driver.Lease).Leave(ctx, path, e)
	}
	return l.Lease.Leave(ctx, path, e)
}

// pooled has Renew share four connections with another method.
func pooled(with string, takes time.Duration) flaw {
	return func(_ *testing.T, l driver.Lease) driver.Lease {
		pool, send := make(chan struct{}, 4), slowAt(with, takes)
		via := func(ctx context.Context, method string, do call) error {
			if method != with && method != "Renew" {
				return do(ctx)
			}
			select {
			case pool <- struct{}{}:
				defer func() { <-pool }()
				return send(ctx, method, do)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return struct {
			routed
			driver.Batcher
		}{routed{fullOf(l), via}, routedBatcher{l.(driver.Batcher), via}}
	}
}

// lingers returns from a call long after its context has ended.
func lingers(ctx context.Context, _ string, do call) error {
	err := do(ctx)
	if ctx.Err() != nil {
		time.Sleep(15 * time.Second)
	}
	return err
}

// fallingTokens keeps the order of a line, and counts down.
func fallingTokens(line []driver.Entry) []driver.Entry {
	for i := range line {
		line[i].Token = 1<<20 - line[i].Token
	}
	return line
}
