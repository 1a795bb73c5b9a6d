// Package consul checks the Consul backend behind a client agent, and behind a
// relay that answers as newer servers and careless proxies do.
package consul
