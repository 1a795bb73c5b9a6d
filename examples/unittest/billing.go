// Package unittest shows how to test code that takes a lock, with no server.
// The example is in billing_test.go.
//
//	go test -v ./examples/unittest
package unittest

import (
	"context"

	"github.com/coord/coord"
)

// Bill is the code under test. It charges accounts under a lock, and stops if
// the lock is lost.
func Bill(ctx context.Context, session coord.Session, accounts []string, charge func(account string)) error {
	return session.Mutex("/billing").Do(ctx, func(ctx context.Context, hold coord.Hold) error {
		for _, account := range accounts {
			if err := hold.Err(); err != nil {
				return err
			}
			charge(account)
		}
		return nil
	})
}
