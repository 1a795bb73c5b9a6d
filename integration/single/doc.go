// Package single runs the conformance suite on one real server of each kind.
package single
