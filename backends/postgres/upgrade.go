package postgres

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// An installation is the row of coord.state.
type installation struct {
	Version, Revision, OldestClient int
	Salt                            []byte
	MayUpgrade                      bool // the session's role
}

var errNoSchema = errors.New(`the schema "coord" is missing, or the row of coord.state is`)

func (c *conn) readInstallation(ctx context.Context) (installation, error) {
	// Every revision must answer this.
	const sql = `
		SELECT version, coalesce(to_jsonb(s) ->> 'revision', '1')::integer, coalesce(to_jsonb(s) ->> 'oldest_client', '1')::integer, salt,
			pg_has_role((SELECT relowner FROM pg_class WHERE oid = s.tableoid), 'USAGE') AND has_schema_privilege('coord', 'CREATE')
		FROM coord.state s`
	rows, err := query[installation](ctx, c.work, sql)
	if hasState(err, noTable) || err == nil && len(rows) == 0 {
		return installation{}, errNoSchema
	}
	found, err := only(rows, err)
	switch {
	case err != nil:
	case found.Version != version:
		err = fmt.Errorf(`%w: the schema "coord" has version %d, and this release knows only %d; upgrade this program`, driver.ErrRefused, found.Version, version)
	case found.OldestClient > revision:
		err = fmt.Errorf(`%w: the schema "coord" needs a session of revision %d or later, and this one is of %d; upgrade this program`, driver.ErrRefused, found.OldestClient, revision)
	}
	return found, err
}

// installed returns the database's installation, which it makes or upgrades if it can.
// An upgrade that fails is no error, since the session can work without.
func (c *conn) installed(ctx context.Context) (installation, error) {
	found, err := c.readInstallation(ctx)
	var failure error
	if errors.Is(err, errNoSchema) || err == nil && found.Revision < revision && found.MayUpgrade {
		failure = c.install(ctx) // If it fails, another session's may have succeeded.
		found, err = c.readInstallation(ctx)
	}
	switch {
	case errors.Is(err, errNoSchema) && failure != nil:
		err = fmt.Errorf("make the schema: %w", failure)
	case err != nil || found.Revision >= revision:
	case errors.Is(failure, driver.ErrUnavailable):
		c.log.Debug("coord: the schema cannot be upgraded yet", slog.Any("error", failure))
	case !c.askedForUpgrade.Swap(true):
		c.log.Warn(`coord: this session cannot upgrade the schema "coord", and goes on without the later fixes; an administrator can run: coord schema | psql -v ON_ERROR_STOP=1 DATABASE`,
			slog.Int("revision", found.Revision), slog.Int("latest", revision), slog.Any("error", failure))
	}
	return found, err
}

func (c *conn) install(ctx context.Context) error {
	r, err := newRequest(&pgproto3.Query{String: installSQL(true)}) // Statements that are sent together are one transaction.
	if err != nil {
		return err
	}
	r.writes = true
	return c.work.do(ctx, r)
}

// keepUp tries again to upgrade the schema, until that or somebody else's upgrade has succeeded.
func (l *lease) keepUp(ctx context.Context) {
	// Each try that meets a long transaction holds all writes up for a moment.
	const maxPause = time.Minute
	for pause := time.Second; !l.has(revision) && wait.Sleep(ctx, pause/2+rand.N(pause)) == nil; pause = min(2*pause, maxPause) {
		if found, err := l.installed(ctx); err == nil {
			l.useRevision(found.Revision)
		}
	}
}

// useRevision takes the revision that the schema has been found to have.
func (l *lease) useRevision(found int) {
	if earlier := l.revision.Swap(int64(found)); (earlier >= hasFastPath) != (found >= hasFastPath) {
		l.lineAsks.unsure.Store(true)
		l.watcher.restart() // Only the fast path has asks and inboxes.
	}
}

// has reports whether the schema is known to have reached a revision.
func (l *lease) has(revision int64) bool { return l.revision.Load() >= revision }
