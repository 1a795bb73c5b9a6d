// Package apiserver has the Kubernetes backend's quick tests on a real API server: its driver contract,
// its credentials and its bad input. The slow ones are in the package kubernetes beside it.
package apiserver
