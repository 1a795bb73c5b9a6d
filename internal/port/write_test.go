package port

import (
	"context"
	"errors"
	"testing"

	"github.com/coord/coord/driver"
)

// heedless is a lease whose transactions report success, whatever their steps are.
type heedless struct {
	driver.Lease
	driver.Nodes
}

func (heedless) ChecksCreated() bool { return true }

func (heedless) Transact(_ context.Context, steps []driver.Step, _ []driver.Guard) ([]driver.StepResult, error) {
	return make([]driver.StepResult, len(steps)), nil
}

func TestADriverGetsNoActionThatItLacks(t *testing.T) {
	const unlisted, needsCopier driver.Action = 100, 101
	abilityFor[needsCopier] = HasCopier
	defer delete(abilityFor, needsCopier)

	lease := Of(heedless{})
	for name, w := range map[string]Write{
		"in a transaction":    {Transaction: true},
		"under a node's hold": {Fence: Fence{Nodes: []NodeGuard{{Path: "/held", Created: 1}}}},
	} {
		for action, want := range map[driver.Action]error{driver.SetNode: nil, unlisted: errors.ErrUnsupported, needsCopier: errors.ErrUnsupported} {
			w.Steps = []driver.Step{{Action: action, Path: "/node"}}
			if _, err := lease.Write(t.Context(), w); !errors.Is(err, want) {
				t.Errorf("action %d %s gave %v, want %v", action, name, err, want)
			}
		}
	}
	if got := (Write{Steps: []driver.Step{{Action: driver.SetNode}, {Action: needsCopier}}}).Needs(); got != HasNodes|HasCopier {
		t.Errorf("the write needs %q, want Nodes and Copier", got)
	}
}
