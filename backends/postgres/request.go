package postgres

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"
)

// A request is one statement or script, and then its answer.
type request struct {
	message []byte
	// writes says that it matters to the caller whether the request took effect.
	writes bool
	// pauses keeps the link from sending anything more, until it is resumed.
	pauses bool
	grace  time.Duration // if not the usual

	givenUp bool // by its caller
	done    chan struct{}
	columns []pgconn.FieldDescription
	rows    [][][]byte
	err     error
}

// A carrier takes requests to the server. It is a link, or a lane that finds one.
type carrier interface {
	do(ctx context.Context, r *request) error
}

// typeMaps lends pgx's codecs, which are not safe for concurrent use.
var typeMaps = sync.Pool{New: func() any {
	types := pgtype.NewMap()
	types.RegisterDefaultPgType(uint64(0), "int8")
	types.RegisterDefaultPgType(new(uint64), "int8")
	types.RegisterDefaultPgType([]uint64{}, "_int8")
	return types
}}

// statement returns a request that takes one round trip. The statement has no name, which would collide behind a pooler.
func statement(sql string, args ...any) (*request, error) {
	types, _ := typeMaps.Get().(*pgtype.Map)
	defer typeMaps.Put(types)
	values, oids := make([][]byte, len(args)), make([]uint32, len(args))
	for i, arg := range args {
		t, known := types.TypeForValue(arg)
		if !known {
			return nil, fmt.Errorf("PostgreSQL has no type for %T", arg)
		}
		value, err := types.Encode(t.OID, pgx.BinaryFormatCode, arg, []byte{})
		if err != nil {
			return nil, err
		}
		values[i], oids[i] = value, t.OID
	}
	binary := []int16{pgx.BinaryFormatCode}
	return newRequest(
		&pgproto3.Parse{Query: sql, ParameterOIDs: oids},
		&pgproto3.Bind{ParameterFormatCodes: binary, Parameters: values, ResultFormatCodes: binary},
		&pgproto3.Describe{ObjectType: 'P'}, &pgproto3.Execute{}, &pgproto3.Sync{})
}

func newRequest(messages ...pgproto3.FrontendMessage) (r *request, err error) {
	r = &request{message: make([]byte, 0, 512)}
	for _, message := range messages {
		if r.message, err = message.Encode(r.message); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// take adds a message of the server to the answer, and reports whether it was the last.
func (r *request) take(message pgproto3.BackendMessage) bool {
	switch m := message.(type) {
	case *pgproto3.RowDescription:
		r.columns = make([]pgconn.FieldDescription, len(m.Fields))
		for i, field := range m.Fields {
			r.columns[i] = pgconn.FieldDescription{DataTypeOID: field.DataTypeOID, Format: field.Format}
		}
	case *pgproto3.DataRow:
		row := make([][]byte, len(m.Values))
		for i, value := range m.Values {
			row[i] = bytes.Clone(value)
		}
		r.rows = append(r.rows, row)
	case *pgproto3.ErrorResponse:
		r.err = cmp.Or[error](r.err, pgconn.ErrorResponseToPgError(m))
	case *pgproto3.NoticeResponse:
		// The warning has no code of its own, and its text is in the server's language.
		if m.Routine == "SyncRepWaitForLSN" && m.SeverityUnlocalized == "WARNING" {
			r.err = errUnconfirmed
		}
	case *pgproto3.ReadyForQuery:
		return true
	}
	return false
}

// finish ends the wait for the answer. An error of the server's says more than that of the link.
func (r *request) finish(err error) {
	r.err = cmp.Or(r.err, err)
	close(r.done)
}

// query runs a statement whose effect, if it has any, is harmless. The fields of Row are its columns, in order.
func query[Row any](ctx context.Context, c carrier, sql string, args ...any) ([]Row, error) {
	return run[Row](ctx, c, false, sql, args)
}

// call is query for a procedure that writes.
func call[Row any](ctx context.Context, c carrier, sql string, args ...any) ([]Row, error) {
	return run[Row](ctx, c, true, sql, args)
}

func run[Row any](ctx context.Context, c carrier, writes bool, sql string, args []any) ([]Row, error) {
	r, err := statement(sql, args...)
	if err != nil {
		return nil, err
	}
	r.writes = writes
	if err := c.do(ctx, r); err != nil {
		return nil, err
	}
	types, _ := typeMaps.Get().(*pgtype.Map)
	defer typeMaps.Put(types)
	rows := make([]Row, len(r.rows))
	for i, values := range r.rows {
		if rows[i], err = pgx.RowToStructByPos[Row](answerRow{types, r.columns, values}); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// An answerRow lets pgx decode a row.
type answerRow struct {
	types   *pgtype.Map
	columns []pgconn.FieldDescription
	values  [][]byte
}

func (r answerRow) FieldDescriptions() []pgconn.FieldDescription { return r.columns }
func (r answerRow) RawValues() [][]byte                          { return r.values }
func (answerRow) Values() ([]any, error)                         { return nil, errors.ErrUnsupported }
func (r answerRow) Scan(fields ...any) error {
	return pgx.ScanRow(r.types, r.columns, r.values, fields...)
}

// only takes the result of a statement that always has one row.
func only[Row any](rows []Row, err error) (row Row, _ error) {
	if err == nil && len(rows) != 1 {
		err = fmt.Errorf("the server has sent %d rows, not one", len(rows))
	}
	if err != nil {
		return row, err
	}
	return rows[0], nil
}
