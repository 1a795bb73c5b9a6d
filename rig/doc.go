// Package rig is the roof over what only tests and benchmarks use. No package
// of the product imports anything below it. It is not part of the API, and may change in any release.
//
//   - testserver runs each backend's real servers.
//   - meter counts the requests and bytes that reach one.
//   - fixture gives an integration test a namespace, sessions and bounded waits.
//   - secured is the fixture for servers that demand TLS and credentials.
//   - fleet runs gRPC servers that register themselves, and a client of theirs.
//   - harness describes this module's backends to the conformance suite.
//   - stepper stops a move's command at each of its writes.
//   - history runs contenders under random faults, and checks the result
//     against a model of a fenced lock.
package rig
