package consul

import "github.com/coord/coord/driver"

// If one of these went missing, the suite would only skip its cases.
var _ interface {
	driver.Nodes
	driver.EntryData
	driver.Adder
	driver.Transactor
	driver.CreationChecker
	driver.Feeder
	driver.Surveyor
	driver.Evictor
	driver.Sweeper
	driver.NodeLocker
	driver.Mover
	driver.Copier
	driver.Forgetful
} = (*lease)(nil)
