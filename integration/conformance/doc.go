// Package conformance runs the conformance suite on one real server of each kind.
package conformance
