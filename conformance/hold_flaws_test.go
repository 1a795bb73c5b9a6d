package conformance_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/harness"
)

// checksCreated and checksLease each have one of the two abilities that let a hold on a node fence.
type (
	checksCreated struct{ flawedTransactor }
	checksLease   struct{ flawedTransactor }
)

func (checksCreated) ChecksCreated() bool { return true }
func (checksLease) ChecksLease()          {}

func asCreationChecker(spoil func(transact) transact) flaw {
	return func(t *testing.T, l driver.Lease) driver.Lease {
		return checksCreated{transacting(spoil)(t, l).(flawedTransactor)}
	}
}

func asLeaseChecker(spoil func(transact) transact) flaw {
	return func(t *testing.T, l driver.Lease) driver.Lease {
		return checksLease{transacting(spoil)(t, l).(flawedTransactor)}
	}
}

func unspoiled(sound transact) transact { return sound }

// skippingChecks sends only the steps that change something.
func skippingChecks(sound transact) transact {
	return func(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
		changes := slices.DeleteFunc(slices.Clone(steps), func(s driver.Step) bool { return s.Action == driver.CheckNode })
		results, err := sound(ctx, changes, guards)
		return append(make([]driver.StepResult, len(steps)-len(changes)), results...), err
	}
}

// takingTwelveSteps leaves no room for the checks of the holds.
func takingTwelveSteps(sound transact) transact {
	return func(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
		if len(steps) > 12 {
			return nil, driver.ErrRefused
		}
		return sound(ctx, steps, guards)
	}
}

// outlivingTheLease says that it checks its lease, but sends an ended lease's transaction in the newest one.
func outlivingTheLease() flaw {
	newest := make(chan transact, 1)
	newest <- nil
	return asLeaseChecker(func(sound transact) transact {
		<-newest
		newest <- sound
		return func(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
			results, err := sound(ctx, steps, guards)
			if !errors.Is(err, driver.ErrLeaseGone) {
				return results, err
			}
			other := <-newest
			newest <- other
			return other(ctx, steps, guards)
		}
	})
}

func TestBrokenFencesOfNodesAreRejected(t *testing.T) {
	for _, test := range []struct {
		name            string
		flaw            func() flaw
		byCase, message string
	}{
		{"a check ignores Created", func() flaw { return ignoringCreated }, "NodeHolds/Item/Successor", "an earlier holder's Set"},
		{"a check ignores Created, in a race", func() flaw { return ignoringCreated }, "NodeHolds/ReplacedMidWrite", "a paused holder's Set"},
		{"a set of the held node ignores Created", func() flaw { return ignoringCreated }, "NodeHolds/OwnNode", "a write to the successor's node"},
		{"checks are skipped", func() flaw { return asLeaseChecker(skippingChecks) }, "NodeHolds/DeletedMidWrite", "a paused holder's Set"},
		{"checks are skipped, beside a lock", func() flaw { return asCreationChecker(skippingChecks) }, "NodeHolds/Combine", "an earlier holder's Set"},
		{"a transaction has no room for checks", func() flaw { return asCreationChecker(takingTwelveSteps) }, "NodeHolds/Largest", "refused"},
		{"an ended lease can write", outlivingTheLease, "NodeHolds/Expired", "expired lease as applied"},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				requireRejected(t, harness.Memory(), test.flaw(), test.byCase, test.message)
				t.Cleanup(func() { time.Sleep(time.Hour) }) // What hung can now end.
			})
		})
	}
}

func TestALeaseCheckerCanFenceByNodes(t *testing.T) {
	for _, name := range []string{"Item/Writes", "Member/Successor", "DeletedMidWrite", "Expired", "OwnNode", "Combine"} {
		requireAccepted(t, asLeaseChecker(unspoiled), "NodeHolds/"+name)
	}
}

// Such a driver could apply a frozen holder's write after its successor's.
func TestADriverWithNeitherCheckCannotFenceByNodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := conformance.CheckCase(with(t, harness.Memory(), transacting(unspoiled)), "NodeHolds/Item/Writes")
		if err == nil || !strings.Contains(err.Error(), "cannot fence a write by a hold on a node") {
			t.Errorf("got %v, want the write to be refused", err)
		}
	})
}

// transactingOnWire sends transactions over the network. If inOrder is set, the server turns one away
// that a Delete of its first path has overtaken.
func transactingOnWire(inOrder bool) flaw {
	return func(_ *testing.T, l driver.Lease) driver.Lease {
		client := l.(numbered)
		store := client.Lease.(numberChecked).Lease.(driver.Transactor)
		return checksLease{flawedTransactor{fullOf(l), func(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
			number, path := client.numbers.sent.Add(1), "" // No Delete has the empty path.
			if inOrder {
				path = steps[0].Path
			}
			err := client.via(context.WithValue(ctx, numberKey{}, number), "Transact", func(ctx context.Context) error {
				return client.numbers.apply(ctx, path, func() error {
					_, err := store.Transact(ctx, steps, guards)
					return err
				})
			})
			return make([]driver.StepResult, len(steps)), err
		}}}
	}
}

func TestALateCheckIsRejected(t *testing.T) {
	t.Parallel()
	h := wired(t)
	h.Config.SessionTimeout = 15 * time.Second // The case allows a part of it for the mistake to show, and waits for no expiry.
	if err := conformance.CheckCase(with(t, h, transactingOnWire(true)), "Contract/Unanswered/Check"); err != nil {
		t.Errorf("the sound driver is rejected: %v", err)
	}
	err := conformance.CheckCase(with(t, h, transactingOnWire(false)), "Contract/Unanswered/Check")
	if err == nil || !strings.Contains(err.Error(), "since the late request") {
		t.Errorf("got %v, want a write that has landed late", err)
	}
}
