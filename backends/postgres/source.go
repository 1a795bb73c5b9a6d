package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/coord/coord/internal/wait"
)

// sourceOn listens if notifications get through to a link, and polls otherwise.
func (c *conn) sourceOn(ctx context.Context, k *link, salt []byte) (source, error) {
	if !k.direct && !c.deaf.Load() {
		heard, err := c.probe(ctx, k)
		if err != nil {
			return nil, err
		}
		if c.deaf.Store(!heard); !heard {
			c.log.Info("coord: LISTEN hears nothing, as behind a pooler in transaction mode; polling instead")
		}
	}
	if k.direct || !c.deaf.Load() {
		return listener{k}, nil
	}
	return c.newPoller(ctx, k, salt)
}

// probe sends a notification by another link. A pooler passes it on only if it has
// kept the server's connection for this one. To be wrong about that is only slower.
func (c *conn) probe(ctx context.Context, k *link) (heard bool, err error) {
	name := []string{"coord_probe_" + rand.Text()}
	if err := (listener{k}).tune(ctx, name, nil); err != nil {
		return false, err
	}
	sent := time.Now()
	if err := c.exec(ctx, "SELECT FROM pg_notify($1, '')", name[0]); err != nil {
		return false, err
	}
	waiting, cancel := context.WithTimeout(ctx, 50*time.Millisecond+time.Since(sent))
	defer cancel()
	notification, _ := k.WaitForNotification(waiting) // If the link has broken, the next call says so.
	return notification != nil && notification.Channel == name[0], listener{k}.tune(ctx, nil, name)
}

// A listener hears changes through LISTEN.
type listener struct{ link *link }

func (l listener) tune(ctx context.Context, add, drop []string) error {
	_, err := queryLink[struct{}](ctx, l.link, "SELECT FROM coord.tune($1, $2)", add, drop)
	return err
}

func (l listener) relay(_, round context.Context, report func(string, change) bool) error {
	for {
		notification, err := l.link.WaitForNotification(round)
		switch {
		case notification != nil:
			c, err := parseChange(notification.Payload)
			if err == nil {
				report(notification.Channel, c)
			}
		case round.Err() != nil && !l.link.IsClosed():
			return nil
		default:
			return err
		}
	}
}

// A poller's pause is a quarter of the time since it last had news, within these bounds.
const (
	minPollPause = 5 * time.Millisecond
	maxPollPause = 200 * time.Millisecond
)

var errFellBehind = errors.New("some changes are no longer on record")

// A poller reads the namespace's rows of coord.changes, whose ids are in the order of their commits.
type poller struct {
	conn *conn
	link *link // nil if it shares those of work
	salt []byte

	seen             cursor
	polledAt, newsAt time.Time
}

// A cursor is a row of coord.changes on one run of one server.
type cursor struct {
	Boot time.Time
	File int64 // changes with TRUNCATE, after which ids may repeat
	ID   int64 // zero if there is no row
}

func (c *conn) newPoller(ctx context.Context, k *link, salt []byte) (p *poller, err error) {
	p = &poller{conn: c, link: k, salt: salt}
	p.seen, err = pollRow[cursor](ctx, p, "SELECT pg_postmaster_start_time(), pg_relation_filenode('coord.changes')::bigint, coalesce(max(id), 0) FROM coord.changes")
	return p, err
}

func pollRow[Row any](ctx context.Context, p *poller, sql string, args ...any) (Row, error) {
	if p.link == nil {
		return only(read[Row](ctx, p.conn, sql, args...))
	}
	return only(queryLink[Row](ctx, p.link, sql, args...))
}

func (p *poller) tune(_ context.Context, add, _ []string) error {
	if len(add) > 0 {
		p.newsAt = time.Now()
	}
	return nil
}

func (p *poller) relay(ctx, round context.Context, report func(string, change) bool) error {
	for {
		pause := min(max(time.Since(p.newsAt)/4, minPollPause), maxPollPause)
		if left := pause - time.Since(p.polledAt); left > 0 && wait.Sleep(round, left) != nil {
			return nil
		}
		if err := p.poll(ctx, report); err != nil || round.Err() != nil {
			return err
		}
	}
}

func (p *poller) poll(ctx context.Context, report func(string, change) bool) error {
	// The oldest rows go first, so none is missing while the last that was seen is there.
	const sql = `
		SELECT pg_postmaster_start_time() = $1 AND pg_relation_filenode('coord.changes')::bigint = $4
				AND $2 = coalesce((SELECT id FROM coord.changes WHERE id >= $2 ORDER BY id LIMIT 1), 0),
			(SELECT coalesce(max(id), 0) FROM coord.changes), array_agg(event), array_agg(token), array_agg(path)
		FROM (SELECT DISTINCT event, token, path FROM coord.changes WHERE id > $2 AND path >= $3 AND path < $3 || '0') latest`
	ctx, cancel := context.WithTimeout(ctx, p.conn.patience())
	defer cancel()
	latest, err := pollRow[struct {
		Whole  bool
		ID     int64
		Events []event
		Tokens []uint64
		Keys   [][]byte
	}](ctx, p, sql, p.seen.Boot, p.seen.ID, p.conn.key("/"), p.seen.File)
	if err != nil {
		return err
	}
	if !latest.Whole {
		return errFellBehind
	}
	p.seen.ID, p.polledAt = latest.ID, time.Now()
	for i := range latest.Events {
		c := change{latest.Events[i], latest.Tokens[i], latest.Keys[i]}
		for _, channel := range c.channels(p.salt) {
			if report(channel, c) {
				p.newsAt = p.polledAt
			}
		}
	}
	return nil
}
