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
	id    string
	salt  []byte
	inbox string          // the name of its own channel
	alive context.Context // of its goroutines and watches
	stop  context.CancelFunc

	revision atomic.Int64 // of the schema
	barrier  barrier
	lineAsks lineAsks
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
	sent, result, err := l.renew(ctx)
	if err != nil {
		if k := l.work.current(); k != nil {
			k.doubt() // It would take longer to notice a server that has vanished.
		}
		return time.Time{}, err
	}
	return sent, result.err()
}

func (l *lease) renew(ctx context.Context) (sent time.Time, result renewal, err error) {
	ctx, cancel := l.bound(ctx)
	defer cancel()
	if _, err := l.renewals.connect(ctx); err != nil {
		return sent, result, err
	}
	sent = time.Now() // On a slow link, dialling can have taken most of a timeout.
	l.beat++
	if !l.has(holdsBack) {
		result.outcome, err = only(call[outcome](ctx, l.renewals, "CALL coord.renew_lease($1, $2)", l.id, l.beat))
		return sent, result, err
	}
	result, err = only(call[renewal](ctx, l.renewals, "CALL coord.renew_lease($1, $2, $3, $4)", l.id, l.beat, l.confirmed, l.confirmedBy))
	if err == nil {
		l.confirmed, l.confirmedBy = l.beat, result.Boot
	}
	return sent, result, err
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
func write[Result interface{ err() error }](ctx context.Context, l *lease, sql string, args ...any) (result Result, err error) {
	err = l.epoch.Send(func(epoch uint64, _ int) (err error) {
		result, err = only(call[Result](ctx, l.work, sql, append([]any{l.id, epoch}, args...)...))
		if driverr.InDoubt(err) {
			l.epoch.Advance()
		}
		l.barrier.note(isHeldBack(err))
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
