package etcd

// FeedsSnapshots holds because a feed lists all its pages at one revision.
func (*lease) FeedsSnapshots() {}
