// Package discovery tests service discovery with instances that are processes of their
// own, with a gRPC client, and for what a watch costs.
package discovery
