// Package failover tests that holds outlast the failure of a server. It kills, restarts
// and cuts off the members of each backend's cluster.
package failover
