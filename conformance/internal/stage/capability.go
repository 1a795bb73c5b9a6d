package stage

import (
	"strings"

	"github.com/coord/coord/driver"
)

// A Capability is a set of things that a case may need.
type Capability uint

// The functions that a harness may have, and the optional interfaces of a lease.
const (
	CanExpire Capability = 1 << iota
	CanDelete
	CanRestart
	CanLoseQuorum
	HasNodes
	HasEntryData
	HasNativeLock
	HasAdder
	HasSweeper
	HasTransactor
	HasFeeder
	HasSurveyor
	HasEvictor
	HasChildFeeder
	HasNodeLocker
	HasMover
	HasCopier
	HasCreationChecker
	HasSignpostFinder
	// QuietMachine is for a case that keeps a short lease, which the load of other
	// cases could make it lose. Such cases start once all others have finished.
	QuietMachine
)

// String names what a harness or a driver must provide.
func (c Capability) String() string {
	var names []string
	for i, name := range []string{
		"Harness.ExpireLease", "Harness.DeleteEntry", "Harness.Restart", "Harness.LoseQuorum",
		"driver.Nodes", "driver.EntryData", "driver.NativeLocker", "driver.Adder", "driver.Sweeper", "driver.Transactor", "driver.Feeder",
		"driver.Surveyor", "driver.Evictor", "driver.ChildFeeder", "driver.NodeLocker", "driver.Mover", "driver.Copier",
		"driver.CreationChecker", "driver.SignpostFinder",
	} {
		if c&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " and ")
}

func (c Capability) when(present bool) Capability {
	if present {
		return c
	}
	return 0
}

// OptionalInterfaces returns those that a lease implements.
func OptionalInterfaces(l driver.Lease) Capability {
	_, nodes := driver.As[driver.Nodes](l)
	_, data := driver.As[driver.EntryData](l)
	_, native := driver.As[driver.NativeLocker](l)
	_, adder := driver.As[driver.Adder](l)
	_, sweeper := driver.As[driver.Sweeper](l)
	_, transactor := driver.As[driver.Transactor](l)
	_, feeder := driver.As[driver.Feeder](l)
	_, surveyor := driver.As[driver.Surveyor](l)
	_, evictor := driver.As[driver.Evictor](l)
	_, childFeeder := driver.As[driver.ChildFeeder](l)
	_, nodeLocker := driver.As[driver.NodeLocker](l)
	_, mover := driver.As[driver.Mover](l)
	_, copier := driver.As[driver.Copier](l)
	_, finder := driver.As[driver.SignpostFinder](l)
	checker, hasChecker := driver.As[driver.CreationChecker](l)
	return HasNodes.when(nodes) | HasEntryData.when(data) | HasNativeLock.when(native) | HasAdder.when(adder) |
		HasSweeper.when(sweeper) | HasTransactor.when(nodes && transactor) | HasFeeder.when(nodes && feeder) |
		HasSurveyor.when(surveyor) | HasEvictor.when(surveyor && evictor) |
		HasChildFeeder.when(nodes && childFeeder) | HasNodeLocker.when(nodes && nodeLocker) |
		HasMover.when(surveyor && mover) | HasCopier.when(surveyor && mover && nodes && transactor && copier) |
		HasCreationChecker.when(nodes && hasChecker && checker.ChecksCreated()) | HasSignpostFinder.when(surveyor && mover && finder)
}

// Probe opens one session to see what the backend can do. If that fails, there is
// one message instead of one for each case.
func (b Backend) Probe() (Capability, error) {
	found := make(chan Capability, 1)
	err := Case{
		Rule: "the driver opens a session with the harness's settings",
		Run:  func(e *Env) { found <- OptionalInterfaces(e.Open("probe").Tap.NewestLease()) },
	}.Check(b)
	if err != nil {
		return 0, err
	}
	return <-found | CanExpire.when(b.ExpireLease != nil) | CanDelete.when(b.DeleteEntry != nil) |
		CanRestart.when(b.Restart != nil) | CanLoseQuorum.when(b.LoseQuorum != nil), nil
}
