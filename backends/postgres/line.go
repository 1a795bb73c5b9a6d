package postgres

import (
	"context"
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

func ownEntry(token uint64, req driver.JoinRequest) driver.Entry {
	own := entry(token, req.Kind, req.Data)
	own.ID = req.ID
	return own
}

func (l *lease) beginJoin(req driver.JoinRequest) error {
	if err := l.dialer.clusters.Err(); err != nil {
		return err
	}
	return l.seats.Sit(req.ID, req.ID)
}

// join returns the line, or else only the new entry. A later try and a join beside an entry are rare, and take the turn.
func (l *lease) join(ctx context.Context, path string, req driver.JoinRequest, lists bool) ([]driver.Entry, error) {
	if l.has(hasFastPath) && req.Try == 0 && req.Beside == nil {
		return l.changeLine(ctx, driver.LineCall{Path: path, Join: &req}, lists)
	}
	var beside uint64
	if req.Beside != nil {
		beside = req.Beside.Token
	}
	if err := l.beginJoin(req); err != nil {
		return nil, err
	}
	result, err := l.callJoin(ctx, l.key(path), req.ID, string(req.Kind), req.Data, beside, lists)
	if l.seats.AfterJoin(req, err); err != nil {
		return nil, err
	}
	own := ownEntry(*result.Token, req)
	if !lists {
		return []driver.Entry{own}, nil
	}
	line := make([]driver.Entry, len(result.Tokens))
	for i, token := range result.Tokens {
		if line[i] = own; token != own.Token {
			line[i] = entry(token, driver.Kind(result.Kinds[i]), nil)
		}
	}
	return line, nil
}

func (l *lease) callJoin(ctx context.Context, args ...any) (joinResult, error) {
	if !l.has(holdsBack) {
		return write[joinResult](ctx, l, "CALL coord.join_line($1, $2, $3, $4, $5, $6, $7, $8)", args...)
	}
	result, err := write[struct {
		HeldBack bool
		joinResult
	}](ctx, l, "CALL coord.join_line($1, $2, $3, $4, $5, $6, $7, $8, true)", args...)
	l.barrier.note(result.HeldBack)
	return result.joinResult, err
}

func (l *lease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	return l.join(ctx, path, req, true)
}

func (l *lease) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	return only(l.join(ctx, path, req, false))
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
		l.barrier.note(row.HeldBack)
	}
	return line, err
}

func (l *lease) Leave(ctx context.Context, path string, e driver.Entry) error {
	if l.has(hasFastPath) {
		_, err := l.changeLine(ctx, driver.LineCall{Path: path, Leave: &e}, false)
		return err
	}
	err := l.leaveInTurn(ctx, e.ID)
	l.endLeave(l.key(path), e, err)
	return err
}

// endLeave also wakes the lease's own watches of the entry, which the fast path does not tell.
func (l *lease) endLeave(key []byte, e driver.Entry, err error) {
	l.seats.AfterLeave(e, err)
	l.watcher.report(l.entrySubject(key).channel, change{Event: entryLeft, Token: e.Token, Key: key})
}

func (l *lease) leaveInTurn(ctx context.Context, id string) error {
	_, err := write[outcome](ctx, l, "CALL coord.leave_line($1, $2, $3)", id)
	return err
}

func (l *lease) Sweep(ctx context.Context) error {
	return l.seats.Sweep(func([]string) ([]string, error) {
		stored, err := only(read[struct{ IDs []string }](ctx, l.conn, "SELECT ARRAY(SELECT id FROM coord.entries WHERE lease = $1)", l.id))
		return stored.IDs, err
	}, func(id string) error { return l.leaveInTurn(ctx, id) })
}

func (l *lease) SetEntryData(ctx context.Context, path string, e driver.Entry, data []byte) error {
	_, err := write[outcome](ctx, l, "CALL coord.edit_entry($1, $2, $3, $4, $5)", l.key(path), e.Token, data)
	return err
}
