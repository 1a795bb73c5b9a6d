package stage

import (
	"strings"

	"github.com/coord/coord/internal/port"
)

// A Capability is a set of things that a case may need. Its low bits are [port.Abilities].
type Capability uint64

// The optional interfaces of a lease, each with those that it builds on.
const (
	HasAdder           = Capability(port.HasAdder)
	HasBatcher         = Capability(port.HasBatcher)
	HasEntryData       = Capability(port.HasEntryData)
	HasSweeper         = Capability(port.HasSweeper)
	HasSurveyor        = Capability(port.HasSurveyor)
	HasEvictor         = Capability(port.HasEvictor) | HasSurveyor
	HasNodes           = Capability(port.HasNodes)
	HasTransactor      = Capability(port.HasTransactor) | HasNodes
	HasCreationChecker = Capability(port.HasCreationChecker) | HasNodes
	HasLeaseChecker    = Capability(port.HasLeaseChecker) | HasTransactor
	HasNodeLocker      = Capability(port.HasNodeLocker) | HasNodes
	HasFeeder          = Capability(port.HasFeeder) | HasNodes
	HasChildFeeder     = Capability(port.HasChildFeeder) | HasNodes
	HasMover           = Capability(port.HasMover) | HasSurveyor
	HasSignpostFinder  = Capability(port.HasSignpostFinder) | HasMover
	HasCopier          = Capability(port.HasCopier) | HasMover | HasTransactor
)

// The functions that a harness may have, and what else a case may ask for.
const (
	CanExpire Capability = 1 << (32 + iota)
	CanDelete
	CanRestart
	CanLoseQuorum
	// FencesByNodes is [port.Abilities.FencesByNodes].
	FencesByNodes
	// QuietMachine is for a case that keeps a short lease, which the load of other
	// cases could make it lose. Such cases start once all others have finished.
	QuietMachine
)

// String names what a harness or a driver must provide.
func (c Capability) String() string {
	var names []string
	for i, name := range []string{
		"Harness.ExpireLease", "Harness.DeleteEntry", "Harness.Restart", "Harness.LoseQuorum",
		"driver.Transactor with driver.CreationChecker or driver.LeaseChecker",
	} {
		if c&(CanExpire<<i) != 0 {
			names = append(names, name)
		}
	}
	if abilities := port.Abilities(c); abilities != 0 {
		names = append(names, abilities.String())
	}
	return strings.Join(names, " and ")
}

func (c Capability) when(present bool) Capability {
	if present {
		return c
	}
	return 0
}

// Probe opens one session to see what the backend can do. If that fails, there is
// one message instead of one for each case.
func (b Backend) Probe() (Capability, error) {
	found := make(chan port.Abilities, 1)
	err := Case{
		Rule: "the driver opens a session with the harness's settings",
		Run:  func(e *Env) { found <- e.Open("probe").Tap.Tapped().Facts().Abilities },
	}.Check(b)
	if err != nil {
		return 0, err
	}
	abilities := <-found
	return Capability(abilities) | FencesByNodes.when(abilities.FencesByNodes()) |
		CanExpire.when(b.ExpireLease != nil) | CanDelete.when(b.DeleteEntry != nil) |
		CanRestart.when(b.Restart != nil) | CanLoseQuorum.when(b.LoseQuorum != nil), nil
}
