package postgres

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/kit/epochs"
	"github.com/coord/coord/internal/kit/seats"
)

// A lease is a row of coord.leases. It belongs to no connection, and so outlasts them.
type lease struct {
	*conn
	id      string
	watcher *watcher
	stop    context.CancelFunc // ends its goroutines

	revision atomic.Int64 // of the schema
	gate     gate
	vigils   atomic.Pointer[vigils] // as of the last patrol

	// Only Renew uses these.
	beat, confirmed int64     // the last that was sent, and the last that the server has confirmed
	confirmedBy     time.Time // when that server had started

	// epoch rises with each write whose outcome is unknown. Each write carries it, and the
	// server turns away one from before the latest epoch that it has seen.
	epoch epochs.Counter

	seats seats.Chart // for Sweep; the key of an entry is its ID
}

func (l *lease) Timeout() time.Duration { return l.timeout }

type renewal struct {
	Boot time.Time
	outcome
}

func (l *lease) Renew(ctx context.Context) (time.Time, error) {
	if err := l.dialer.clusters.Err(); err != nil {
		return time.Time{}, err
	}
	l.beat++
	beat, confirmed, confirmedBy := l.beat, l.confirmed, l.confirmedBy
	confirms := l.has(holdsBack)
	var sent time.Time
	var result renewal
	err := l.renewals.use(ctx, func(ctx context.Context, k *link) (err error) {
		sent = time.Now() // On a slow link, dialling can have taken most of a timeout.
		if confirms {
			result, err = only(queryLink[renewal](ctx, k, "CALL coord.renew_lease($1, $2, $3, $4)", l.id, beat, confirmed, confirmedBy))
		} else {
			result.outcome, err = only(queryLink[outcome](ctx, k, "CALL coord.renew_lease($1, $2)", l.id, beat))
		}
		return err
	})
	if err != nil {
		l.watcher.hangUp() // Its link would take longer to notice a server that has vanished.
		return time.Time{}, err
	}
	if confirms {
		l.confirmed, l.confirmedBy = beat, result.Boot
	}
	return sent, result.err()
}

func (l *lease) Close(ctx context.Context) error {
	l.stop()
	err := l.exec(ctx, "CALL coord.close_lease($1)", l.id)
	if errors.Is(err, driver.ErrLeaseGone) { // with the whole schema
		return nil
	}
	if err == nil {
		l.handOnWait(ctx)
	}
	return err
}

// write calls a procedure whose first two arguments are the lease and its epoch.
func write[Result interface{ err() error }](ctx context.Context, l *lease, call string, args ...any) (result Result, err error) {
	err = l.epoch.Send(func(epoch uint64, _ int) (err error) {
		result, err = only(query[Result](ctx, l.work, call, append([]any{l.id, epoch}, args...)...))
		if driverr.InDoubt(err) {
			l.epoch.Advance()
		}
		l.gate.note(isHeldBack(err))
		if err == nil {
			err = result.err()
		}
		if errors.Is(err, errOldEpoch) {
			return epochs.Again(l.epoch.Current())
		}
		return err
	})
	return result, err
}
