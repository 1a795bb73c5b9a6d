// Package kubernetes has the tests that are about Kubernetes alone. They use a real API
// server, with TLS and the least rights.
package kubernetes
