package postgres

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// The fast path announces only what a session has asked to hear of; see asks.sql.
// A lease first watches, and then asks. So whatever tells of a lost ask also ends the watch.

func (l *lease) WatchLine(ctx context.Context, path string) (driver.Signal, error) {
	w, err := l.watchUntil(ctx, l.subject(lineTopic, l.key(path)), func(c change) bool { return c.Event != entryEdited })
	if err == nil && l.has(hasFastPath) {
		if err = l.askAboutLines(ctx, w.channel); err != nil {
			w.end(err)
		}
	}
	if err != nil {
		return nil, driver.NotApplied(err)
	}
	return w.ctx.Done(), nil
}

// lineAsks is what a lease has stored in coord.leases.lines.
type lineAsks struct {
	turn     wait.Slots // of the one caller that may use channels
	channels map[*channel]bool
	unsure   atomic.Bool // the server may have something else
}

// askAboutLines asks about every line that is watched, unless it has asked about that of the
// channel. With no channel, it takes back the asks for lines that are no longer watched.
func (l *lease) askAboutLines(ctx context.Context, needed *channel) error {
	asks := &l.lineAsks
	if err := asks.turn.Take(ctx); err != nil {
		return err
	}
	defer asks.turn.Free()
	if asks.channels[needed] {
		return nil
	}
	channels, keys := l.watcher.lines()
	if needed == nil && !asks.unsure.Load() && maps.Equal(channels, asks.channels) {
		return nil
	}
	_, err := write[outcome](ctx, l, "CALL coord.ask_about_lines($1, $2, $3)", keys)
	if asks.unsure.Store(err != nil); err == nil {
		asks.channels = channels
	}
	return err
}

// tidyAsks runs until ctx ends, or the schema turns out to have an earlier revision.
func (l *lease) tidyAsks(ctx context.Context) {
	for ctx.Err() == nil && l.has(revision) {
		_ = l.askAboutLines(ctx, nil) // It is tried again.
		_ = wait.Sleep(ctx, linger)
	}
}

// unaskedSQL is a condition that is true of a lease whose row has come from an earlier revision.
func (l *lease) unaskedSQL() string {
	if l.has(hasFastPath) {
		return "lines IS NULL"
	}
	return "false"
}

// entrySubject returns where the lease hears of the entries of a line. A listener has one channel for all lines.
func (l *lease) entrySubject(key []byte) subject {
	if l.has(hasFastPath) && !l.deaf.Load() {
		return subject{channel: l.inbox, topic: inboxTopic, key: key}
	}
	return l.subject(lineTopic, key)
}

// watchEntries is watchUntil for a line's entries that are the lease's own, or that it goes on to ask about.
func (l *lease) watchEntries(ctx context.Context, key []byte, wanted func(change) bool) (*watch, error) {
	for {
		s := l.entrySubject(key)
		s.entries = true
		w, err := l.watchUntil(ctx, s, wanted)
		if err != nil || l.entrySubject(key).topic == s.topic {
			return w, err
		}
		w.end(nil) // The schema has been upgraded, or the session has found that it must poll.
	}
}

// A presence says which of some entries are in line, at one moment.
type presence struct {
	Tokens   []uint64
	HeldBack bool // set only if some are missing
}

func (l *lease) askAboutEntries(ctx context.Context, key []byte, tokens []uint64) (presence, error) {
	if l.has(hasFastPath) {
		return only(read[presence](ctx, l.conn, "CALL coord.ask_about_entries($1, $2, $3, $4)", l.id, l.deaf.Load(), key, tokens))
	}
	sql := "SELECT array_agg(token), count(*) < cardinality($1) AND " + l.heldBackSQL() + " FROM coord.entries WHERE token = ANY ($1)"
	return only(read[presence](ctx, l.conn, sql, tokens))
}

// absent returns the entries that do not have one of the tokens.
func absent(entries []driver.Entry, tokens []uint64) (missing []driver.Entry) {
	tokens = slices.Sorted(slices.Values(tokens))
	for _, e := range entries {
		if _, found := slices.BinarySearch(tokens, e.Token); !found {
			missing = append(missing, e)
		}
	}
	return missing
}

// AwaitLeave answers from one snapshot. That is a read's, or else the one that came with the word of a leave.
func (l *lease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	for ctx.Err() == nil {
		if left, err := l.leftOrAwait(ctx, l.key(path), entries); err != nil || len(left) > 0 {
			return left, err
		}
	}
	return nil, ctx.Err()
}

// leftOrAwait returns the entries that have left. It returns none if it must look again.
func (l *lease) leftOrAwait(ctx context.Context, key []byte, entries []driver.Entry) ([]driver.Entry, error) {
	tokens := tokensOf(entries)
	w, err := l.watchEntries(ctx, key, func(c change) bool {
		return c.Event == entryLeft && (c.Token == anyToken || slices.Contains(tokens, c.Token))
	})
	if err != nil {
		return nil, err
	}
	defer w.end(nil)
	there, err := l.askAboutEntries(ctx, key, tokens)
	if err != nil {
		return nil, err
	}
	if left := absent(entries, there.Tokens); len(left) > 0 {
		l.barrier.note(there.HeldBack)
		return left, nil
	}
	// The word has only the front of the line, so it cannot say that any other entry has left.
	if c := w.await(); c.signedWith(l.salt) {
		if left := absent(entries, c.Front); len(left) == 1 && left[0].Token == c.Token {
			return left, nil
		}
	}
	return nil, nil
}

func (l *lease) WatchEntryData(ctx context.Context, path string, e driver.Entry) (data []byte, _ driver.Signal, err error) {
	w, err := l.watchEntries(ctx, l.key(path), func(c change) bool { return c.Event != entryJoined && (c.Token == anyToken || c.Token == e.Token) })
	if err != nil {
		return nil, nil, err
	}
	if data, err = l.askAboutData(ctx, l.key(path), e); err != nil {
		w.end(err)
		return nil, nil, err
	}
	return data, w.ctx.Done(), nil
}

func (l *lease) askAboutData(ctx context.Context, key []byte, e driver.Entry) ([]byte, error) {
	type row struct {
		Data []byte
		Own  bool
	}
	for asked := !l.has(hasFastPath); ; asked = true {
		rows, err := read[row](ctx, l.conn, "SELECT data, lease = $2 FROM coord.entries WHERE token = $1", e.Token, l.id)
		switch {
		case err != nil:
			return nil, err
		case len(rows) == 0:
			return nil, driver.ErrNoEntry
		case asked || rows[0].Own:
			return rows[0].Data, nil
		}
		if _, err := l.askAboutEntries(ctx, key, []uint64{e.Token}); err != nil {
			return nil, err
		}
	}
}
