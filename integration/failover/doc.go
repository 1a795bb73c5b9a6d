// Package failover tests each backend on three members, which it kills, restarts
// and cuts off from each other. Run it with make test-cluster and make soak.
package failover
