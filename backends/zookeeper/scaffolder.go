package zookeeper

import "github.com/coord/coord/driver"

var _ driver.Scaffolder = (*lease)(nil)

// MakesScaffolds holds because a lock's missing parents are made as containers.
func (*lease) MakesScaffolds() {}
