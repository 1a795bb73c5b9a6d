// Package conformance runs the conformance suite on each backend. The soak repeats it on
// further set-ups.
package conformance
