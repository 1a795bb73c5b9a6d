package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/coord/coord/driver"
)

// surveyPage is how many lines one request brings.
const surveyPage = 500

// Paths such as /job-a sort between /job and /job/a. "0" is the byte after the slash.
// The limit is a subquery for the same reason as in readSubtree.
const surveySQL = `
	SELECT path, token, kind, data, original, since FROM coord.entries
	WHERE path IN (
		SELECT DISTINCT path FROM coord.entries
		WHERE path >= $2 AND path < $1 || '0' AND (path = $1 OR $3 AND path > $1 || '/')
		ORDER BY path LIMIT (SELECT $4))
	ORDER BY path, place, token`

type surveyRow struct {
	Key            []byte
	Token          uint64
	Kind           driver.Kind
	Data, Original []byte
	Since          time.Time
}

func (l *lease) Survey(ctx context.Context, path string, deep bool, report func(...driver.LineInfo)) error {
	for from := l.key(path); ; {
		rows, err := read[surveyRow](ctx, l.conn, surveySQL, l.key(path), from, deep, surveyPage)
		if err != nil {
			return err
		}
		var lines []driver.LineInfo
		for _, row := range rows {
			if path := l.path(row.Key); len(lines) == 0 || lines[len(lines)-1].Path != path {
				lines = append(lines, driver.LineInfo{Path: path})
			}
			line := &lines[len(lines)-1]
			line.Entries = append(line.Entries, driver.EntryInfo{Entry: entry(row.Token, row.Kind, row.Data), Since: row.Since, Original: row.Original})
		}
		// The line at the namespace itself is one of the namespace above.
		full := len(lines) == surveyPage
		if len(lines) > 0 && lines[0].Path == "/" {
			lines = lines[1:]
		}
		if report(lines...); !full {
			return nil
		}
		from = after(rows[len(rows)-1].Key)
	}
}

// after returns the first key that sorts after one.
func after(key []byte) []byte { return append(slices.Clip(key), 0) }

func (l *lease) Evict(ctx context.Context, path string, e driver.Entry) error {
	_, err := write[outcome](ctx, l, "CALL coord.evict($1, $2, $3, $4)", l.key(path), e.Token)
	return err
}
