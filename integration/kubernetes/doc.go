// Package kubernetes tests the backend on a real API server, with TLS and the least rights: the
// whole conformance suite, and the cases that wait for leases to run out.
package kubernetes
