package port

import "strings"

// Abilities is a set of the optional interfaces of package driver.
type Abilities uint32

// Each ability is named after its interface.
const (
	HasAdder Abilities = 1 << iota
	HasBatcher
	HasEntryData
	HasNativeLocker
	HasSweeper
	HasReaper
	HasForgetful
	HasSurveyor
	HasEvictor
	HasScaffolder
	HasNodes
	HasTransactor
	HasCreationChecker
	HasLeaseChecker
	HasNodeLocker
	HasFeeder
	HasSnapshotFeeder
	HasChildFeeder
	HasMover
	HasSignpostFinder
	HasCopier

	endOfAbilities
)

var interfaceNames = map[Abilities]string{
	HasAdder: "Adder", HasEntryData: "EntryData", HasNativeLocker: "NativeLocker", HasSweeper: "Sweeper",
	HasReaper: "Reaper", HasForgetful: "Forgetful", HasSurveyor: "Surveyor", HasEvictor: "Evictor",
	HasScaffolder: "Scaffolder", HasNodes: "Nodes", HasTransactor: "Transactor", HasCreationChecker: "CreationChecker",
	HasLeaseChecker: "LeaseChecker", HasNodeLocker: "NodeLocker", HasFeeder: "Feeder", HasSnapshotFeeder: "SnapshotFeeder",
	HasChildFeeder: "ChildFeeder", HasMover: "Mover", HasSignpostFinder: "SignpostFinder", HasCopier: "Copier",
	HasBatcher: "Batcher",
}

// Has reports whether the set has all that is wanted.
func (a Abilities) Has(wanted Abilities) bool { return a&wanted == wanted }

// FencesByNodes reports whether a write may have a [NodeGuard]. The server must turn the write away
// once the node's lease has ended, even if a successor has made the node again.
func (a Abilities) FencesByNodes() bool {
	return a.Has(HasNodes|HasTransactor) && a&(HasCreationChecker|HasLeaseChecker) != 0
}

// String names the interfaces.
func (a Abilities) String() string {
	var names []string
	for one := Abilities(1); one < endOfAbilities; one <<= 1 {
		if a.Has(one) {
			names = append(names, "driver."+interfaceNames[one])
		}
	}
	return strings.Join(names, " and ")
}
