// Package consul has the tests that are about Consul alone. Many use a relay, which
// answers as newer servers and careless proxies do.
package consul
