package postgres

import (
	"context"
	"fmt"

	"github.com/coord/coord/driver"
)

const (
	maxBatch = 128
	// maxBatchData is roughly how much of its entries' data a batch carries.
	maxBatchData = 1 << 20
)

func (l *lease) BatchLimit(call driver.LineCall) int {
	switch {
	case !l.has(hasFastPath):
		return 1
	case call.Join != nil:
		return min(maxBatch, maxBatchData/(1+len(call.Join.Data)))
	}
	return maxBatch
}

func (l *lease) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	return l.changeLines(ctx, calls, true)
}

// changeLine is changeLines for a call that is alone.
func (l *lease) changeLine(ctx context.Context, call driver.LineCall, lists bool) ([]driver.Entry, error) {
	result, err := only(l.changeLines(ctx, []driver.LineCall{call}, lists))
	if err != nil {
		return nil, err
	}
	return result.Line, result.Err
}

// changeLines makes first tries of joins, and leaves. Unless it lists, a join's line has only the new entry.
func (l *lease) changeLines(ctx context.Context, calls []driver.LineCall, lists bool) ([]driver.LineResult, error) {
	results := make([]driver.LineResult, len(calls))
	b := newBatch()
	for i, call := range calls {
		if call.Join == nil {
			b.addLeave(i, l.key(call.Path), call.Leave)
		} else if results[i].Err = l.beginJoin(*call.Join); results[i].Err == nil {
			b.addJoin(i, l.key(call.Path), call.Join)
		}
	}
	if len(b.joins)+len(b.leaves) == 0 {
		return results, nil
	}
	answer, err := write[batchAnswer](ctx, l, "CALL coord.change_lines($1, $2, $3, $4, $5, $6, $7, $8, $9)", b.keys, b.ids, b.kinds, b.data, lists, b.leaveKeys, b.leaveIDs)
	l.barrier.note(answer.HeldBack)
	if err == nil {
		err = answer.fill(b, calls, results, lists)
	}
	for _, i := range b.joins {
		l.seats.AfterJoin(*calls[i].Join, err)
	}
	for j, i := range b.leaves {
		if err != nil {
			results[i].Err = err
		}
		l.endLeave(b.leaveKeys[j], *calls[i].Leave, results[i].Err)
	}
	if err != nil {
		return nil, err
	}
	return results, nil
}

// A batch has the arguments of coord.change_lines.
type batch struct {
	joins, leaves []int // their places among the calls

	keys, data [][]byte
	ids, kinds []string
	leaveKeys  [][]byte
	leaveIDs   []string
}

// newBatch leaves no array nil, which the server would get as NULL.
func newBatch() *batch {
	return &batch{keys: [][]byte{}, data: [][]byte{}, ids: []string{}, kinds: []string{}, leaveKeys: [][]byte{}, leaveIDs: []string{}}
}

func (b *batch) addJoin(place int, key []byte, req *driver.JoinRequest) {
	b.joins, b.keys, b.ids = append(b.joins, place), append(b.keys, key), append(b.ids, req.ID)
	b.kinds, b.data = append(b.kinds, string(req.Kind)), append(b.data, req.Data)
}

func (b *batch) addLeave(place int, key []byte, e *driver.Entry) {
	b.leaves, b.leaveKeys, b.leaveIDs = append(b.leaves, place), append(b.leaveKeys, key), append(b.leaveIDs, e.ID)
}

type batchAnswer struct {
	HeldBack bool
	outcome
	Tokens []uint64
	Left   []string
	// Each entry of the joins' lines has an element in these. The joins count from one.
	LineJoins  []int64
	LineTokens []uint64
	LineKinds  []string
}

// fill gives each call of a batch its result.
func (a batchAnswer) fill(b *batch, calls []driver.LineCall, results []driver.LineResult, lists bool) error {
	if len(a.Tokens) != len(b.joins) {
		return fmt.Errorf("the server has sent %d tokens for %d joins", len(a.Tokens), len(b.joins))
	}
	for j, i := range b.joins {
		if !lists {
			results[i].Line = []driver.Entry{ownEntry(a.Tokens[j], *calls[i].Join)}
		}
	}
	for n, j := range a.LineJoins {
		i, e := b.joins[j-1], entry(a.LineTokens[n], driver.Kind(a.LineKinds[n]), nil)
		if e.Token == a.Tokens[j-1] {
			e.ID, e.Data = calls[i].Join.ID, calls[i].Join.Data
		}
		results[i].Line = append(results[i].Line, e)
	}
	left := make(map[string]bool, len(a.Left))
	for _, id := range a.Left {
		left[id] = true
	}
	for _, i := range b.leaves {
		if !left[calls[i].Leave.ID] {
			results[i].Err = driver.ErrNoEntry
		}
	}
	return nil
}
