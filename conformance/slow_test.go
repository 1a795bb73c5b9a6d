package conformance_test

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/rig/harness"
)

// The drivers here keep the contract, and take their time. The suite's timeout is two seconds.

// slowAt takes d to send a call of one method.
func slowAt(slow string, d time.Duration) route {
	return func(ctx context.Context, method string, do call) error {
		if method == slow {
			if err := wait.Sleep(ctx, d); err != nil {
				return err
			}
		}
		return do(ctx)
	}
}

// slowToResolve takes 700 ms to find that a lost Create has made its node.
func slowToResolve(ctx context.Context, _ string, do call) error {
	err := do(ctx)
	if errors.Is(err, driver.ErrExists) {
		return cmp.Or(wait.Sleep(ctx, 700*time.Millisecond), err)
	}
	return err
}

// frozenOnce is a machine that stands still for over a timeout, from the nth call of a method.
func frozenOnce(at string, nth int32) route {
	var calls atomic.Int32
	var thaw atomic.Pointer[time.Time]
	return func(ctx context.Context, method string, do call) error {
		if method == at && calls.Add(1) == nth {
			thaw.Store(new(time.Now().Add(2500 * time.Millisecond)))
		}
		if until := thaw.Load(); until != nil {
			if err := wait.Sleep(ctx, time.Until(*until)); err != nil {
				return err
			}
		}
		return do(ctx)
	}
}

func TestSlowDriversAreAccepted(t *testing.T) {
	for _, test := range []struct {
		name   string
		via    route
		byCase string
	}{
		{"a lost Create is slow to resolve", slowToResolve, "Recipes/DoubleBarrier/Faults"},
		{"frozen before the first renewal", frozenOnce("Renew", 1), "Contract/Renew/Promise"},
		{"frozen between renewals", frozenOnce("Renew", 3), "Contract/Renew/Promise"},
		{"frozen in a join", frozenOnce("Join", 1), "Contract/Renew/Promise"},
		{"frozen in a renewal behind writes", frozenOnce("Renew", 2), "Contract/Renew/BusyWriting"},
		{"creates are slow", slowAt("Create", 600*time.Millisecond), "Recipes/RandomFaults/Queue"},
	} {
		t.Run(test.name, func(t *testing.T) { requireAccepted(t, along(test.via), test.byCase) })
	}
}

func TestALeaseThatRunsOutBeforeItsFaultBreaksNoGuarantee(t *testing.T) {
	for name, frozenIn := range map[string]string{
		"Locks/Mutex/3-ToldFirst/CutOff": "List",
		"Locks/Mutex/7-Heal/LongOutage":  "List",
		"Nodes/Ephemeral/Silence":        "Set",
	} {
		synctest.Test(t, func(t *testing.T) {
			err := conformance.CheckCase(with(t, harness.Memory(), along(frozenOnce(frozenIn, 1))), name)
			if err == nil || !strings.HasPrefix(err.Error(), "broken rule: a lease can be renewed in time") {
				t.Errorf("%s: got %v, want the advice for a slow machine", name, err)
			}
		})
	}
}

func requireAccepted(t *testing.T, f flaw, name string) {
	synctest.Test(t, func(t *testing.T) {
		if err := conformance.CheckCase(with(t, harness.Memory(), f), name); err != nil {
			t.Errorf("%s rejects the driver: %v", name, err)
		}
	})
}
