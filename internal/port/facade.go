package port

import (
	"context"

	"github.com/coord/coord/driver"
)

// A Facade has a port's calls in the form that package driver gives them.
type Facade struct {
	Lease
	Mover
}

// FacadeOf returns the facade of a lease.
func FacadeOf(l Lease) Facade { return Facade{l, l.Mover()} }

// ChecksCreated implements [driver.CreationChecker].
func (f Facade) ChecksCreated() bool { return f.Facts().Has(HasCreationChecker) }

// Join implements [driver.Lease].
func (f Facade) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	_, line, err := f.Lease.Join(ctx, path, req, true)
	return line, err
}

// Add implements [driver.Adder].
func (f Facade) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	made, _, err := f.Lease.Join(ctx, path, req, false)
	return made, err
}

// Create implements [driver.Nodes].
func (f Facade) Create(ctx context.Context, path string, req driver.CreateRequest) (string, error) {
	step := driver.Step{Action: driver.CreateNode, Path: path, Data: req.Data, Ephemeral: req.Ephemeral, Sequential: req.Sequential}
	result, err := f.writeOne(ctx, step, driver.Condition{})
	return result.Path, err
}

// Set implements [driver.Nodes].
func (f Facade) Set(ctx context.Context, path string, data []byte, cond driver.Condition) (int64, error) {
	result, err := f.writeOne(ctx, driver.Step{Action: driver.SetNode, Path: path, Data: data}, cond)
	return result.Version, err
}

// Delete implements [driver.Nodes].
func (f Facade) Delete(ctx context.Context, path string, cond driver.Condition) error {
	_, err := f.writeOne(ctx, driver.Step{Action: driver.DeleteNode, Path: path}, cond)
	return err
}

// Transact implements [driver.Transactor].
func (f Facade) Transact(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
	return f.Write(ctx, Write{Steps: steps, Transaction: true, Fence: Fence{Entries: guards}})
}

func (f Facade) writeOne(ctx context.Context, step driver.Step, cond driver.Condition) (driver.StepResult, error) {
	step.Version, step.Created = cond.Version, cond.Created
	results, err := f.Write(ctx, Write{Steps: []driver.Step{step}, Owned: cond.Owned, Fence: Fence{Entries: cond.Guards}})
	if err != nil {
		return driver.StepResult{}, err
	}
	return results[0], nil
}
