package conformance_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/coord/coord/driver"
)

type transact func(context.Context, []driver.Step, []driver.Guard) ([]driver.StepResult, error)

// flawedTransactor makes its transactions out of a sound lease's.
type flawedTransactor struct {
	full
	transact transact
}

func (l flawedTransactor) Transact(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
	return l.transact(ctx, steps, guards)
}

func transacting(spoil func(sound transact) transact) flaw {
	return func(_ *testing.T, l driver.Lease) driver.Lease {
		return flawedTransactor{fullOf(l), spoil(l.(driver.Transactor).Transact)}
	}
}

func stepByStep(sound transact) transact {
	return func(ctx context.Context, steps []driver.Step, guards []driver.Guard) (all []driver.StepResult, _ error) {
		for i := range steps {
			results, err := sound(ctx, steps[i:i+1], guards)
			if err != nil {
				return nil, &driver.StepError{Index: i, Err: errors.Unwrap(err)}
			}
			all = append(all, results...)
		}
		return all, nil
	}
}

// altering passes a copy of each step through alter.
func altering(alter func(*driver.Step)) func(transact) transact {
	return func(sound transact) transact {
		return func(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
			steps = slices.Clone(steps)
			for i := range steps {
				alter(&steps[i])
			}
			return sound(ctx, steps, guards)
		}
	}
}

func checkOnlyExistence(step *driver.Step) {
	if step.Action == driver.CheckNode {
		step.Version = driver.AnyVersion
	}
}

func makePersistent(step *driver.Step) { step.Ephemeral = false }

func unguarded(sound transact) transact {
	return func(ctx context.Context, steps []driver.Step, _ []driver.Guard) ([]driver.StepResult, error) {
		return sound(ctx, steps, nil)
	}
}

func blamingNoStep(sound transact) transact {
	return func(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
		results, err := sound(ctx, steps, guards)
		return results, errors.Unwrap(err)
	}
}

// ignoresCreated says that it compares a node's Created, and does not.
type ignoresCreated struct{ flawedTransactor }

func ignoringCreated(t *testing.T, l driver.Lease) driver.Lease {
	forget := altering(func(step *driver.Step) { step.Created = 0 })
	return ignoresCreated{transacting(forget)(t, l).(flawedTransactor)}
}

func (ignoresCreated) ChecksCreated() bool { return true }

func (l ignoresCreated) Set(ctx context.Context, path string, data []byte, cond driver.Condition) (int64, error) {
	cond.Created = 0
	return l.full.Set(ctx, path, data, cond)
}
