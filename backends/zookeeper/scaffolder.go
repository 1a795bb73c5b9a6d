package zookeeper

// MakesScaffolds holds because a lock's missing parents are made as containers.
func (*lease) MakesScaffolds() {}
