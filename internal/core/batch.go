package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/port"
)

// send makes the calls that a batcher has gathered, and answers each. No caller's context has a say
// in the request, so one who gives up costs the others nothing.
func (l *lease) send(calls []*lineCall) {
	if len(calls) < 2 {
		for _, c := range calls {
			l.sendAlone(c)
		}
		return
	}
	results, err := l.sendBatch(calls)
	for i, c := range calls {
		result := driver.LineResult{Err: err}
		if err == nil {
			result = results[i]
		}
		switch {
		case errors.Is(result.Err, driver.ErrSendAlone):
			l.s.spawn(func() { l.sendAlone(c) })
		case result.Err != nil || c.Join == nil:
			l.note(result.Err)
			c.answer(driver.Entry{}, nil, result.Err)
		default:
			made, err := port.OwnEntry(result.Line, c.Join.ID)
			c.answer(made, result.Line, err)
		}
	}
}

// sendBatch fails with ErrSendAlone if no call took effect. Any one of them may have been at fault.
func (l *lease) sendBatch(calls []*lineCall) (results []driver.LineResult, err error) {
	batch := make([]driver.LineCall, len(calls))
	for i, c := range calls {
		batch[i] = c.LineCall
	}
	err = errNotSent
	_ = l.call(l.onServer, l.onServer, func(ctx context.Context) error {
		results, err = l.port.Batch(ctx, batch)
		return nil // The error is noted for each call.
	})
	switch {
	case err != nil && !driverr.InDoubt(err):
		return nil, driver.ErrSendAlone
	case err == nil && len(results) != len(calls):
		return nil, fmt.Errorf("a batch of %d calls has %d results", len(calls), len(results))
	}
	return results, err
}

func (l *lease) sendAlone(c *lineCall) {
	switch {
	case c.Join == nil:
		c.answer(driver.Entry{}, nil, l.callLeave(c.Path, *c.Leave))
	case c.caller.Err() != nil:
		c.answer(driver.Entry{}, nil, errNotSent)
	default:
		c.answer(l.callJoin(l.ctx, c.Path, *c.Join, true))
	}
}
