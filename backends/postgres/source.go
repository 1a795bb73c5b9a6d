package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/coord/coord/internal/wait"
)

// open listens if notifications get through to the link for work, and polls otherwise.
func (w *watcher) open(ctx context.Context, salt []byte) (source, error) {
	c := w.conn
	ctx, cancel := context.WithTimeout(ctx, c.patience())
	defer cancel()
	k, err := c.work.connect(ctx)
	if err != nil {
		return nil, err
	}
	if !k.direct.Load() && !c.deaf.Load() {
		heard, err := c.probe(ctx, k)
		if err != nil {
			return nil, err
		}
		if c.deaf.Store(!heard); !heard {
			c.log.Info("coord: LISTEN hears nothing, as behind a pooler in transaction mode; polling instead")
		}
	}
	if c.deaf.Load() {
		return w.newPoller(ctx, salt)
	}
	return w.newListener(k, salt), nil
}

const tuneSQL = "SELECT FROM coord.tune($1, $2)"

// probe sends a notification by the other link. A pooler passes it on only if it has kept the server's
// connection for this one. Any request could be lent that connection again, so the link is paused meanwhile.
func (c *conn) probe(ctx context.Context, k *link) (bool, error) {
	name, heard := []string{"coord_probe_" + rand.Text()}, make(wait.Bell, 1)
	k.hear.Store(new(func(channel, _ string) {
		if channel == name[0] {
			heard.Ring()
		}
	}))
	listen, err := statement(tuneSQL, name, []string{})
	if err != nil {
		return false, err
	}
	listen.pauses = true
	defer k.resume()
	if err := k.do(ctx, listen); err != nil {
		return false, err
	}
	// A notification needs a lock of the whole server's, and a renewal must not wait long behind it.
	const notifySQL = "SELECT FROM set_config('lock_timeout', $2::text, true), pg_notify($1, '')"
	sent, limit := time.Now(), min(c.timeout/10, 5*time.Second)
	if _, err := query[struct{}](ctx, c.renewals, notifySQL, name[0], 1+limit.Milliseconds()); err != nil {
		return false, err
	}
	waiting, cancel := context.WithTimeout(ctx, 50*time.Millisecond+time.Since(sent))
	defer cancel()
	silence := wait.For(waiting, heard)
	k.resume()
	_, err = query[struct{}](ctx, k, tuneSQL, []string{}, name)
	return silence == nil, err
}

// A listener hears changes through LISTEN.
type listener struct {
	link *link
	// unheard has the channels that the listener needs for itself, until it has been tuned.
	unheard []string
}

func (w *watcher) newListener(k *link, salt []byte) *listener {
	copied := copyTopic.channel(salt, nil)
	k.hear.Store(new(func(channel, payload string) {
		if channel == copied {
			w.restart()
		} else if c, err := parseChange(payload); err == nil {
			w.report(channel, c)
		}
	}))
	return &listener{link: k, unheard: []string{copied}}
}

func (l *listener) tune(ctx context.Context, add, drop []string) (err error) {
	if add, l.unheard = append(l.unheard, add...), nil; len(add)+len(drop) > 0 {
		_, err = query[struct{}](ctx, l.link, tuneSQL, add, drop)
	}
	return err
}

var errLinkLost = errors.New("the connection was lost")

func (l *listener) relay(_, round context.Context) error {
	select {
	case <-round.Done():
		return nil
	case <-l.link.broken:
		return errLinkLost
	}
}

// close does not wait. Whatever the next listener sends on the link comes after this.
func (l *listener) close() {
	if unlisten, err := statement("UNLISTEN *"); err == nil {
		l.link.post(unlisten)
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
	watcher *watcher
	salt    []byte

	seen             cursor
	polledAt, newsAt time.Time
}

// A cursor is a row of coord.changes on one run of one server.
type cursor struct {
	Boot time.Time
	File int64 // changes with TRUNCATE, after which ids may repeat
	ID   int64 // zero if there is no row
}

func (w *watcher) newPoller(ctx context.Context, salt []byte) (*poller, error) {
	const sql = "SELECT pg_postmaster_start_time(), pg_relation_filenode('coord.changes')::bigint, coalesce(max(id), 0) FROM coord.changes WHERE id > 0"
	seen, err := only(read[cursor](ctx, w.conn, sql))
	return &poller{watcher: w, salt: salt, seen: seen}, err
}

func (*poller) close() {}

func (p *poller) tune(_ context.Context, add, _ []string) error {
	if len(add) > 0 {
		p.newsAt = time.Now()
	}
	return nil
}

func (p *poller) relay(ctx, round context.Context) error {
	for {
		pause := min(max(time.Since(p.newsAt)/4, minPollPause), maxPollPause)
		if left := pause - time.Since(p.polledAt); left > 0 && wait.Sleep(round, left) != nil {
			return nil
		}
		if err := p.poll(ctx); err != nil || round.Err() != nil {
			return err
		}
	}
}

func (p *poller) poll(ctx context.Context) error {
	// The oldest rows go first, so none is missing while the last that was seen is there.
	// The first write in a copy records 'installed'. The copy may have the cursor's row, and yet lack the latest asks.
	const sql = `
		SELECT pg_postmaster_start_time() = $1 AND pg_relation_filenode('coord.changes')::bigint = $4
				AND $2 = coalesce((SELECT id FROM coord.changes WHERE id >= $2 ORDER BY id LIMIT 1), 0)
				AND NOT EXISTS (SELECT FROM coord.changes WHERE id > $2 AND event = 'installed'),
			(SELECT coalesce(max(id), 0) FROM coord.changes WHERE id > 0), array_agg(event), array_agg(token), array_agg(path)
		FROM (SELECT DISTINCT event, token, path FROM coord.changes WHERE id > $2 AND path >= $3 AND path < $3 || '0') latest`
	c := p.watcher.conn
	latest, err := only(read[struct {
		Whole  bool
		ID     int64
		Events []event
		Tokens []uint64
		Keys   [][]byte
	}](ctx, c, sql, p.seen.Boot, p.seen.ID, c.key("/"), p.seen.File))
	if err != nil {
		return err
	}
	if !latest.Whole {
		return errFellBehind
	}
	p.seen.ID, p.polledAt = latest.ID, time.Now()
	for i := range latest.Events {
		news := change{Event: latest.Events[i], Token: latest.Tokens[i], Key: latest.Keys[i]}
		for _, channel := range news.channels(p.salt) {
			if p.watcher.report(channel, news) {
				p.newsAt = p.polledAt
			}
		}
	}
	return nil
}
