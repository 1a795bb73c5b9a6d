package port

import (
	"context"
	"slices"

	"github.com/coord/coord/driver"
)

// An adapter is a driver's lease with each of its abilities looked up.
type adapter struct {
	// Their calls go straight to the driver.
	driver.Lease
	driver.Batcher
	driver.EntryData
	driver.NativeLocker
	driver.Sweeper
	driver.Reaper
	driver.Forgetful
	driver.Surveyor
	driver.Evictor
	driver.Nodes
	driver.Feeder
	driver.ChildFeeder

	adder      driver.Adder
	transactor driver.Transactor
	checker    driver.CreationChecker
	locker     driver.NodeLocker
	mover      struct {
		driver.Mover
		driver.SignpostFinder
		driver.Copier
	}

	facts Facts
}

// Of returns a driver's lease as a port. Nothing else looks for a driver's optional interfaces.
func Of(l driver.Lease) Lease {
	a := &adapter{Lease: l, facts: Facts{Origin: l}}
	if shown, ok := driver.As[bottom](l); ok { // It comes from AsDriver.
		a.facts.Numbering, a.facts.Origin = shown.facts.Numbering, shown.facts.Origin
	}
	a.adder = find[driver.Adder](a, HasAdder, none)
	a.Batcher = none
	if _, own := l.(driver.Batcher); own { // A batch must not go around a wrapper's Join and Leave.
		a.Batcher = find[driver.Batcher](a, HasBatcher, none)
	}
	a.EntryData = find[driver.EntryData](a, HasEntryData, none)
	a.NativeLocker = find[driver.NativeLocker](a, HasNativeLocker, none)
	a.Sweeper = find[driver.Sweeper](a, HasSweeper, none)
	a.Reaper = find[driver.Reaper](a, HasReaper, none)
	a.Forgetful = find[driver.Forgetful](a, HasForgetful, none)
	a.Surveyor = find[driver.Surveyor](a, HasSurveyor, none)
	a.Evictor = find[driver.Evictor](a, HasEvictor, none)
	a.Nodes = find[driver.Nodes](a, HasNodes, none)
	a.transactor = find[driver.Transactor](a, HasTransactor, none)
	a.checker = find[driver.CreationChecker](a, HasCreationChecker, none)
	a.locker = find[driver.NodeLocker](a, HasNodeLocker, none)
	a.Feeder = find[driver.Feeder](a, HasFeeder, none)
	a.ChildFeeder = find[driver.ChildFeeder](a, HasChildFeeder, none)
	a.mover.Mover = find[driver.Mover](a, HasMover, none)
	a.mover.SignpostFinder = find[driver.SignpostFinder](a, HasSignpostFinder, none)
	a.mover.Copier = find[driver.Copier](a, HasCopier, none)
	find[driver.Scaffolder](a, HasScaffolder, none)
	find[driver.LeaseChecker](a, HasLeaseChecker, none)
	find[driver.SnapshotFeeder](a, HasSnapshotFeeder, none)
	return a
}

// find returns the driver's T and notes the ability, or else returns the fallback.
func find[T any](a *adapter, ability Abilities, fallback T) T {
	found, ok := driver.As[T](a.Lease)
	if !ok {
		return fallback
	}
	a.facts.Abilities |= ability
	return found
}

func (a *adapter) Facts() Facts {
	facts := a.facts
	if !a.checker.ChecksCreated() { // That can change, as when PostgreSQL's schema is upgraded.
		facts.Abilities &^= HasCreationChecker
	}
	return facts
}

func (a *adapter) Mover() Mover { return &a.mover }

func (a *adapter) Join(ctx context.Context, path string, req driver.JoinRequest, list bool) (made driver.Entry, line []driver.Entry, err error) {
	if !list && a.facts.Has(HasAdder) {
		made, err = a.adder.Add(ctx, path, req)
		return made, nil, err
	}
	if line, err = a.Lease.Join(ctx, path, req); err != nil {
		return made, nil, err
	}
	made, err = OwnEntry(line, req.ID)
	return made, line, err
}

// OwnEntry finds a join's entry in the listing that came with it.
func OwnEntry(line []driver.Entry, id string) (driver.Entry, error) {
	own := slices.IndexFunc(line, func(e driver.Entry) bool { return e.ID == id })
	if own < 0 {
		return driver.Entry{}, ErrNotListed
	}
	return line[own], nil
}

func (a *adapter) LockNode(ctx context.Context, req driver.NodeLockRequest) (uint64, driver.Node, error) {
	if a.facts.Has(HasNodeLocker) {
		return a.locker.LockNode(ctx, req)
	}
	_, err := a.Create(ctx, req.LockPath, driver.CreateRequest{Ephemeral: true})
	return 0, driver.Node{}, err
}

// ConnOf returns a driver's client as a port.
func ConnOf(c driver.Conn) Conn { return conn{c} }

type conn struct{ driver.Conn }

func (c conn) OpenLease(ctx context.Context, notify func(error)) (Lease, error) {
	l, err := c.Conn.OpenLease(ctx, notify)
	if err != nil {
		return nil, err
	}
	return Of(l), nil
}
