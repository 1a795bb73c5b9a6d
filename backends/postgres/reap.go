package postgres

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/coord/coord/internal/kit/reap"
	"github.com/coord/coord/internal/wait"
)

// PostgreSQL ends no lease, and has no clock that cannot be stepped. So each session
// patrols for leases that look quiet by the server's clock, watches them by its own
// monotonic one, and reaps those that nobody has renewed for their whole timeout.

// A lease is quiet once it has missed a renewal, of which it has five in each timeout. One that
// was renewed in the future shows that the clock was set back. The last column says when
// another could have gone quiet, among those whose namespace overlaps $1. The verbs
// stand for [lease.unaskedSQL] and [lease.restSQL].
const patrolSQL = `
	SELECT pg_postmaster_start_time(), count(*) FILTER (WHERE NOT quiet), count(*) FILTER (WHERE id = $2 AND %s) > 0,
		array_agg(id) FILTER (WHERE quiet), array_agg(beat) FILTER (WHERE quiet), array_agg(%s) FILTER (WHERE quiet),
		coalesce(min(greatest(timeout / 4 - age, timeout / 10)) FILTER (WHERE overlaps_ours), '1 day')
	FROM coord.leases,
		LATERAL (SELECT greatest(now() - renewed, renewed - now())) AS a (age),
		LATERAL (SELECT age >= timeout / 4, position(namespace IN $1) = 1 OR position($1 IN namespace) = 1) AS b (quiet, overlaps_ours)`

const (
	// maxPatrolPause bounds how long a new lease with a short timeout can go unnoticed.
	maxPatrolPause = 2 * time.Second
	// fleetPatrolPause is the least, on average, between two patrols of any sessions. Each
	// reads every lease and reaps for all, so a large fleet shares the work.
	fleetPatrolPause = 20 * time.Millisecond
)

type patrolReport struct {
	Boot    time.Time
	Live    int
	Unasked bool // the session's own lease
	IDs     []string
	Beats   []int64
	Rests   []time.Duration
	Pause   time.Duration
}

// A pulse is a lease between two renewals, on one run of one server. A server that has
// just started may lack the last renewals, so it gives every lease a whole timeout.
type pulse struct{ beat, boot int64 }

// vigils has the quiet leases, by id.
type vigils map[string]reap.Vigil[pulse]

// restSQL returns a lease's timeout, less what earlier sessions have watched of this pulse.
func (l *lease) restSQL() string {
	if l.has(handsOn) {
		return "CASE WHEN (watched_boot, watched_beat) = (pg_postmaster_start_time(), beat) THEN watched_rest ELSE timeout END"
	}
	return "timeout"
}

// readLeases also notices that a dump of an earlier revision has been restored, even if it has been upgraded since.
func (l *lease) readLeases(ctx context.Context) (patrolReport, error) {
	report, err := only(read[patrolReport](ctx, l.conn, fmt.Sprintf(patrolSQL, l.unaskedSQL(), l.restSQL()), []byte(l.namespace), l.id))
	if report.Unasked {
		l.lineAsks.unsure.Store(true)
	}
	if hasState(err, noColumn) {
		if found, err := l.readInstallation(ctx); err == nil {
			l.useRevision(found.Revision)
		}
	}
	return report, err
}

func (l *lease) patrol(ctx context.Context) {
	var quiet vigils
	for pause := time.Duration(0); wait.Sleep(ctx, pause) == nil; {
		report, err := l.readLeases(ctx)
		if pause = min(l.timeout/4, maxPatrolPause); err == nil {
			share := rand.N(1 + 2*fleetPatrolPause*time.Duration(report.Live))
			report.Pause = max(min(report.Pause, pause), share)
			var overdue vigils
			quiet, overdue, pause = report.judge(quiet, time.Now())
			l.vigils.Store(new(quiet))
			err = l.reap(ctx, overdue)
		}
		if err != nil && ctx.Err() == nil {
			l.log.Debug("coord: cannot look for dead leases", slog.Any("error", err))
		}
	}
}

// judge takes the vigils as of the last report, and a moment after this report was made. It returns
// the vigils as they are now, those that are over, and how soon to look again.
func (r patrolReport) judge(before vigils, now time.Time) (quiet, overdue vigils, pause time.Duration) {
	quiet, overdue, pause = vigils{}, vigils{}, r.Pause
	for i, id := range r.IDs {
		v := before[id]
		v.Saw(pulse{r.Beats[i], r.Boot.UnixMicro()}, r.Rests[i], now)
		if quiet[id] = v; v.Left(now) > 0 {
			pause = min(pause, v.Left(now))
		} else {
			overdue[id] = v
		}
	}
	return quiet, overdue, pause
}

// columns returns the vigils as a procedure takes them. All are from one report, and so have the same boot.
func (vs vigils) columns() (boot time.Time, ids []string, beats []int64, rests []time.Duration) {
	for id, v := range vs {
		boot, ids, beats, rests = time.UnixMicro(v.Pulse.boot), append(ids, id), append(beats, v.Pulse.beat), append(rests, v.Left(time.Now()))
	}
	return boot, ids, beats, rests
}

func (c *conn) reap(ctx context.Context, overdue vigils) error {
	if len(overdue) == 0 {
		return nil
	}
	boot, ids, beats, _ := overdue.columns()
	return c.exec(ctx, "CALL coord.reap($1, $2, $3)", boot, ids, beats)
}

// handOnWait leaves later sessions only the rest of each timeout that this one has begun to watch.
// Otherwise no lease would be reaped where each session is briefer than a timeout.
func (l *lease) handOnWait(ctx context.Context) {
	quiet := l.vigils.Load()
	if quiet == nil || len(*quiet) == 0 || !l.has(handsOn) {
		return
	}
	boot, ids, beats, rests := quiet.columns()
	_ = l.exec(ctx, "CALL coord.hand_on($1, $2, $3, $4)", boot, ids, beats, rests) // A failure only makes the wait longer.
}

// AwaitOverdue leaves the reaping to the patrol, which has seen the same leases.
func (l *lease) AwaitOverdue(ctx context.Context, path string) (bool, error) {
	const sql = `
		SELECT array_agg(id || ' ' || beat) FROM coord.leases
		WHERE id IN (SELECT lease FROM coord.entries WHERE path = $1)
			AND CASE WHEN $2 IS NULL THEN greatest(now() - renewed, renewed - now()) > timeout ELSE id || ' ' || beat = ANY ($2) END`
	type overdue struct{ Pulses []string }
	var still overdue
	for waited := false; ; waited = true {
		var err error
		if still, err = only(read[overdue](ctx, l.conn, sql, l.key(path), still.Pulses)); err != nil || len(still.Pulses) == 0 {
			return waited, err
		}
		if err := wait.Sleep(ctx, min(l.timeout/20, maxPollPause)); err != nil {
			return true, err
		}
	}
}
