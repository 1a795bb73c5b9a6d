package driver

import (
	"context"
	"fmt"
)

// Transactor is implemented by a [Lease] with [Nodes] that can make several writes
// as one. What Nodes says of its writes holds for this one.
type Transactor interface {
	// Transact applies all the steps or none, and returns a result for each. A step
	// sees what those before it did. Their paths differ, unless they are sequential.
	//
	// There are at most 12 steps, and in front of them up to four that check ephemeral nodes.
	// The guards must all be in their lines, or it fails with ErrNoEntry. If a step
	// cannot be applied, the error is a *[StepError] for the first such step.
	Transact(ctx context.Context, steps []Step, guards []Guard) ([]StepResult, error)
}

// An Action is what a [Step] does.
type Action int

// The actions. The first three are the methods of [Nodes].
const (
	CreateNode Action = iota + 1
	SetNode
	DeleteNode
	// CheckNode fails as SetNode would, and changes nothing.
	CheckNode
)

// A Step is one part of a transaction.
type Step struct {
	Action Action
	Path   string
	// Data is for CreateNode and SetNode.
	Data []byte
	// Ephemeral and Sequential are for CreateNode, as in a [CreateRequest].
	Ephemeral, Sequential bool
	// Version and Created are for the other actions, as in a [Condition].
	Version int64
	Created uint64
}

// A StepResult is what a step that was applied gives back.
type StepResult struct {
	// Path is the step's path, or the one that a sequential create made.
	Path string
	// Version is the new version after a set, and zero otherwise.
	Version int64
}

// A StepError says which step kept a transaction from being applied.
type StepError struct {
	// Index counts from zero.
	Index int
	// Err is what the step would have returned by itself, such as ErrBadVersion.
	Err error
}

func (e *StepError) Error() string { return fmt.Sprintf("step %d: %v", e.Index, e.Err) }

// Unwrap returns e.Err.
func (e *StepError) Unwrap() error { return e.Err }
