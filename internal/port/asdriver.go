package port

import "github.com/coord/coord/driver"

// AsDriver undoes [Of], for those who must hand out a driver: a move, and the conformance suite.
// [driver.As] finds just the port's abilities on the result, and each call goes through the port.
func AsDriver(port Lease) driver.Lease {
	f, facts := FacadeOf(port), port.Facts()
	top := layer{bottom{f, facts}}
	add := func(ability Abilities, l driver.Lease) {
		if facts.Has(ability) {
			top = layer{l}
		}
	}
	add(HasAdder, struct {
		layer
		driver.Adder
	}{top, f})
	add(HasEntryData, struct {
		layer
		driver.EntryData
	}{top, f})
	add(HasNativeLocker, struct {
		layer
		driver.NativeLocker
	}{top, f})
	add(HasSweeper, struct {
		layer
		driver.Sweeper
	}{top, f})
	add(HasReaper, struct {
		layer
		driver.Reaper
	}{top, f})
	add(HasForgetful, struct {
		layer
		driver.Forgetful
	}{top, f})
	add(HasSurveyor, struct {
		layer
		driver.Surveyor
	}{top, f})
	add(HasEvictor, struct {
		layer
		driver.Evictor
	}{top, f})
	add(HasScaffolder, struct {
		layer
		driver.Scaffolder
	}{top, none})
	add(HasNodes, struct {
		layer
		driver.Nodes
	}{top, f})
	add(HasTransactor, struct {
		layer
		driver.Transactor
	}{top, f})
	add(HasCreationChecker, struct {
		layer
		driver.CreationChecker
	}{top, f})
	add(HasLeaseChecker, struct {
		layer
		driver.LeaseChecker
	}{top, none})
	add(HasNodeLocker, struct {
		layer
		driver.NodeLocker
	}{top, f})
	add(HasFeeder, struct {
		layer
		driver.Feeder
	}{top, f})
	add(HasSnapshotFeeder, struct {
		layer
		driver.SnapshotFeeder
	}{top, none})
	add(HasChildFeeder, struct {
		layer
		driver.ChildFeeder
	}{top, f})
	add(HasMover, struct {
		layer
		driver.Mover
	}{top, f})
	add(HasSignpostFinder, struct {
		layer
		driver.SignpostFinder
	}{top, f})
	add(HasCopier, struct {
		layer
		driver.Copier
	}{top, f})
	if facts.Has(HasBatcher) { // It counts only in the outermost layer.
		return struct {
			layer
			driver.Batcher
		}{top, f}
	}
	return top
}

// bottom has only the methods that every lease has. It does not unwrap, so no call can get around the port.
type bottom struct {
	driver.Lease
	facts Facts
}

// A layer is embedded beside one optional interface, which it adds to the lease below.
type layer struct{ driver.Lease }

func (l layer) Unwrap() driver.Lease { return l.Lease }
