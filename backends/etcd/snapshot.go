package etcd

import "github.com/coord/coord/driver"

var _ driver.SnapshotFeeder = (*lease)(nil)

// FeedsSnapshots holds because a feed lists all its pages at one revision.
func (*lease) FeedsSnapshots() {}
