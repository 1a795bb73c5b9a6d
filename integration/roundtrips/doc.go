// Package roundtrips pins the round trips of locking, so that a slower protocol
// fails a test with no timing involved.
package roundtrips
