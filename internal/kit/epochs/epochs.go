// Package epochs turns away a request that reaches the server after its sender has given up on it.
//
// Each request carries the lease's epoch, and the server applies it only in that epoch. After a request
// with an unknown outcome, the lease begins a new epoch. What it then reads is that request's final outcome.
package epochs

import (
	"errors"
	"strconv"
	"sync/atomic"

	"github.com/coord/coord/internal/driverr"
)

// A Counter is a lease's epoch, as far as the lease knows it. The first epoch is zero.
type Counter struct {
	epoch   atomic.Uint64
	givenUp atomic.Uint64 // requests whose outcome is unknown
}

// Label returns the value to write to the key whose revision is the epoch. The label changes whenever Send
// gives up on a request. So a key that already has the label was written after all those requests took their
// epochs, and need not be written again. The callers of one lost request thereby share one new epoch.
func (c *Counter) Label() []byte { return strconv.AppendUint(nil, c.givenUp.Load(), 10) }

// Current returns the epoch that a new request carries.
func (c *Counter) Current() uint64 { return c.epoch.Load() }

// Begin notes an epoch that the server has numbered. After a restore it may be lower than the last.
func (c *Counter) Begin(epoch uint64) { c.epoch.Store(epoch) }

// Advance begins an epoch that the lease numbers. The server learns of it from the next request.
func (c *Counter) Advance() { c.epoch.Add(1) }

// Again is the error of a try that has taken no effect, and is to be repeated. Its value is the server's epoch.
type Again uint64 //nolint:errname // It reads as the instruction that it is.

func (Again) Error() string { return "the request is to be sent again" }

// Send calls try with the current epoch, for as long as it returns [Again]. A request that is still wanted
// can be turned away by an epoch that another call has begun. Only such a request is ever repeated.
func (c *Counter) Send(try func(epoch uint64, round int) error) error {
	for round := 0; ; round++ {
		sent := c.Current()
		err := try(sent, round)
		current, again := errors.AsType[Again](err)
		if !again {
			if driverr.InDoubt(err) {
				c.givenUp.Add(1)
			}
			return err
		}
		c.epoch.CompareAndSwap(sent, uint64(current)) // An epoch that has begun since then is newer than this news.
	}
}
