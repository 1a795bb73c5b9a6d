package epochs

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/coord/coord/driver"
)

func TestOnlyARequestThatWasTurnedAwayIsRepeated(t *testing.T) {
	var c Counter
	c.Begin(9)
	var sent []uint64
	err := c.Send(func(epoch uint64, round int) error {
		sent = append(sent, epoch)
		return []error{Again(12), Again(3), io.EOF}[round] // The second answer follows a restore.
	})
	if !errors.Is(err, io.EOF) || !slices.Equal(sent, []uint64{9, 12, 3}) {
		t.Errorf("sent in the epochs %v, and got %v", sent, err)
	}
}

func TestALateAnswerUndoesNoNewEpoch(t *testing.T) {
	for name, begin := range map[string]func(*Counter){
		"numbered by the server": func(c *Counter) { c.Begin(2) },
		"numbered by the lease":  func(c *Counter) { c.Advance(); c.Advance() },
	} {
		var c Counter
		err := c.Send(func(_ uint64, round int) error {
			if round > 0 {
				return nil
			}
			begin(&c)
			return Again(1)
		})
		if err != nil || c.Current() != 2 {
			t.Errorf("%s: the epoch is %d, and the error %v", name, c.Current(), err)
		}
	}
}

func TestTheLabelChangesOnceARequestIsGivenUp(t *testing.T) {
	var c Counter
	for outcome, want := range map[error]bool{nil: false, driver.ErrRefused: false, io.EOF: true, context.Canceled: true} {
		var meanwhile []byte
		_ = c.Send(func(uint64, int) error {
			meanwhile = c.Label()
			return outcome
		})
		if changed := !slices.Equal(c.Label(), meanwhile); changed != want {
			t.Errorf("after the outcome %v, the label has gone from %s to %s", outcome, meanwhile, c.Label())
		}
	}
}
