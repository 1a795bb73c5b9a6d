package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
)

// isQueueFull reports whether the server's queue of notifications had no room for a commit.
func isQueueFull(err error) bool {
	const limitExceeded = "54000"
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == limitExceeded && refusal.Routine == "PreCommit_Notify"
}

// trimQueue has the server drop the notifications that no listener needs any more. By itself the server does so
// only after a commit that notifies, so a full queue would stay full after the listener that held it up has gone.
func (k *link) trimQueue(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	_, _ = query[struct{ Usage float64 }](ctx, k, "SELECT pg_notification_queue_usage()") // The next refusal tries again.
}
