package zookeeper

// ChecksLease implements driver.LeaseChecker. ZooKeeper applies no write of an expired session.
func (*lease) ChecksLease() {}
