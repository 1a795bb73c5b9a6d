package postgres

import (
	"bytes"
	"context"
	"slices"
	"strconv"

	"github.com/coord/coord/driver"
)

// entry names an entry by its token, which no other has.
func entry(token uint64, kind driver.Kind, data []byte) driver.Entry {
	return driver.Entry{Name: strconv.FormatUint(token, 10), Token: token, Kind: kind, Data: data}
}

func tokensOf(entries []driver.Entry) []uint64 {
	tokens := make([]uint64, len(entries))
	for i, e := range entries {
		tokens[i] = e.Token
	}
	return tokens
}

type joinResult struct {
	outcome
	Token  *uint64
	Tokens []uint64
	Kinds  []string
}

func (l *lease) join(ctx context.Context, path string, req driver.JoinRequest, lists bool) (own driver.Entry, line []driver.Entry, err error) {
	var beside uint64
	if req.Beside != nil {
		beside = req.Beside.Token
	}
	if err := l.dialer.clusters.Err(); err != nil {
		return own, nil, err
	}
	if err := l.seats.Sit(req.ID, req.ID); err != nil {
		return own, nil, err
	}
	result, err := l.callJoin(ctx, l.key(path), req.ID, string(req.Kind), bytes.Clone(req.Data), beside, lists)
	if l.seats.AfterJoin(req, err); err != nil {
		return own, nil, err
	}
	own = entry(*result.Token, req.Kind, req.Data)
	own.ID = req.ID
	line = make([]driver.Entry, len(result.Tokens))
	for i, token := range result.Tokens {
		if line[i] = own; token != own.Token {
			line[i] = entry(token, driver.Kind(result.Kinds[i]), nil)
		}
	}
	return own, line, nil
}

func (l *lease) callJoin(ctx context.Context, args ...any) (joinResult, error) {
	if !l.has(holdsBack) {
		return write[joinResult](ctx, l, "CALL coord.join_line($1, $2, $3, $4, $5, $6, $7, $8)", args...)
	}
	result, err := write[struct {
		HeldBack bool
		joinResult
	}](ctx, l, "CALL coord.join_line($1, $2, $3, $4, $5, $6, $7, $8, true)", args...)
	l.gate.note(result.HeldBack)
	return result.joinResult, err
}

func (l *lease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	_, line, err := l.join(ctx, path, req, true)
	return line, err
}

func (l *lease) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	own, _, err := l.join(ctx, path, req, false)
	return own, err
}

func (l *lease) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	sql := `SELECT token, kind, CASE WHEN row_number() OVER (ORDER BY place, token) <= $2 THEN data END, ` + l.heldBackSQL() + `
		FROM coord.entries WHERE path = $1 ORDER BY place, token`
	rows, err := read[struct {
		Token    uint64
		Kind     driver.Kind
		Data     []byte
		HeldBack bool
	}](ctx, l.conn, sql, l.key(path), detail)
	line := make([]driver.Entry, len(rows))
	for i, row := range rows {
		line[i] = entry(row.Token, row.Kind, row.Data)
		l.gate.note(row.HeldBack)
	}
	return line, err
}

func (l *lease) Leave(ctx context.Context, _ string, e driver.Entry) error {
	err := l.leave(ctx, e.ID)
	l.seats.AfterLeave(e, err)
	return err
}

func (l *lease) leave(ctx context.Context, id string) error {
	_, err := write[outcome](ctx, l, "CALL coord.leave_line($1, $2, $3)", id)
	return err
}

func (l *lease) Sweep(ctx context.Context) error {
	return l.seats.Sweep(func([]string) ([]string, error) {
		stored, err := only(read[struct{ IDs []string }](ctx, l.conn, "SELECT ARRAY(SELECT id FROM coord.entries WHERE lease = $1)", l.id))
		return stored.IDs, err
	}, func(id string) error { return l.leave(ctx, id) })
}

// AwaitLeave answers from one snapshot. A notification only says when to take the next.
func (l *lease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	for ctx.Err() == nil {
		if left, err := l.leftOrAwait(ctx, path, entries); err != nil || len(left) > 0 {
			return left, err
		}
	}
	return nil, ctx.Err()
}

// leftOrAwait returns the entries that have left. If none has, it waits until that may have changed.
func (l *lease) leftOrAwait(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	tokens := tokensOf(entries)
	signal, err := l.watcher.signal(ctx, exitTopic, l.key(path), func(c change) bool { return slices.Contains(tokens, c.Token) })
	if err != nil {
		return nil, err
	}
	sql := `SELECT i - 1, ` + l.heldBackSQL() + ` FROM unnest($1) WITH ORDINALITY asked (token, i)
		WHERE NOT EXISTS (SELECT FROM coord.entries e WHERE e.token = asked.token) ORDER BY i`
	gone, err := read[struct {
		Index    int
		HeldBack bool
	}](ctx, l.conn, sql, tokens)
	if err == nil && len(gone) == 0 {
		<-signal
	}
	left := make([]driver.Entry, len(gone))
	for i, row := range gone {
		left[i] = entries[row.Index]
		l.gate.note(row.HeldBack)
	}
	return left, err
}

func (l *lease) WatchLine(ctx context.Context, path string) (driver.Signal, error) {
	return l.watcher.signal(ctx, lineTopic, l.key(path), func(c change) bool { return c.Event != entryEdited })
}

func (l *lease) SetEntryData(ctx context.Context, path string, e driver.Entry, data []byte) error {
	_, err := write[outcome](ctx, l, "CALL coord.edit_entry($1, $2, $3, $4, $5)", l.key(path), e.Token, bytes.Clone(data))
	return err
}

func (l *lease) WatchEntryData(ctx context.Context, path string, e driver.Entry) ([]byte, driver.Signal, error) {
	signal, err := l.watcher.signal(ctx, lineTopic, l.key(path), func(c change) bool { return c.Token == e.Token && c.Event != entryJoined })
	if err != nil {
		return nil, nil, err
	}
	rows, err := read[struct{ Data []byte }](ctx, l.conn, "SELECT data FROM coord.entries WHERE token = $1", e.Token)
	if err != nil {
		return nil, nil, err
	}
	if len(rows) == 0 {
		return nil, nil, driver.ErrNoEntry
	}
	return rows[0].Data, signal, nil
}
