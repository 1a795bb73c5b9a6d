package postgres

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/coord/coord/internal/wait"
)

// A barrier keeps a lease from new holds while the server holds grants back; see forgotten.sql.
// Each answer on which a grant can rest says whether it does, so an open barrier costs no request.
type barrier struct {
	warnings atomic.Int64 // counts those answers that said so
	cleared  atomic.Int64 // how many of them are known to be out of date
	turn     wait.Slots   // of the one caller that asks the server
}

func (b *barrier) note(heldBack bool) {
	if heldBack {
		b.warnings.Add(1)
	}
}

// isHeldBack reports whether err is that of coord.refuse_if_held_back.
func isHeldBack(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.ConstraintName == "forgotten"
}

// heldBackSQL returns a column for a read on which a grant can rest.
func (l *lease) heldBackSQL() string {
	if l.has(holdsBack) {
		return "(SELECT coord.held_back())"
	}
	return "false"
}

// OutwaitForgotten leaves it to the patrol to reap the lease that stands for the forgotten ones.
func (l *lease) OutwaitForgotten(ctx context.Context) error {
	b := &l.barrier
	warnings := b.warnings.Load()
	if b.cleared.Load() >= warnings {
		return nil
	}
	if err := b.turn.Take(ctx); err != nil {
		return err
	}
	defer b.turn.Free()
	for logged, written := false, false; b.cleared.Load() < warnings; {
		latest := b.warnings.Load()
		server, err := only(read[struct {
			HeldBack bool
			Timeout  *time.Duration
		}](ctx, l.conn, "SELECT coord.held_back(), (SELECT timeout FROM coord.leases WHERE id = 'forgotten')"))
		switch {
		case err != nil:
		case !server.HeldBack:
			b.cleared.Store(latest)
		case server.Timeout == nil && !written: // The server has yet to take stock, which any write makes it do.
			written, err = true, l.exec(ctx, "CALL coord.reap(NULL, NULL, NULL)")
		default:
			if !logged && server.Timeout != nil {
				logged = true
				l.log.Warn("coord: the server may have lost commits, as in a failover or a restore; nothing new is granted until any holder that it has forgotten must have stopped",
					slog.Duration("wait", *server.Timeout))
			}
			written, err = false, wait.Sleep(ctx, maxPollPause)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
