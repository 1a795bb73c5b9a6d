package subtree

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/names"
)

// A parent numbers its sequential children by how many it has ever had. No call reads or
// sets that count, so an import makes and deletes fillers. They are ephemeral, and so
// outlast no interruption.
const (
	fillerName     = "_skip-"
	sequenceDigits = 10
	skipsAtOnce    = 4
)

// sequenceOf returns the number of a node that seems to be sequential. From a billion
// on, ten digits are more likely a Unix time, except in the name of a queue's item.
func sequenceOf(path string) (int64, bool) {
	_, name := names.Split(path)
	digits := name[max(len(name)-sequenceDigits, 0):]
	number, err := strconv.ParseUint(digits, 10, 63)
	return int64(number), err == nil && len(digits) == sequenceDigits && (digits[0] == '0' || strings.HasPrefix(name, itemPrefix))
}

// A SequenceError reports a parent whose sequence is too far behind its children.
type SequenceError struct {
	Path string // the child with the highest number
	// Needed is the MaxSkip that would cover every parent.
	Needed, Limit int64
}

func (e *SequenceError) Error() string {
	return fmt.Sprintf("for later nodes to come after %q, %d sequence numbers must be used up, and the limit is %d", e.Path, e.Needed, e.Limit)
}

// planSkips finds how far each sequence would stay behind its children, and gives the
// allowance to the nearest first. It refuses the items of a queue that has got past them.
func (w writer) planSkips(ctx context.Context, p *plan, opts Options) error {
	var behind []*family
	for _, f := range slices.Concat(p.levels()...) {
		if f.creates > 0 && f.next > f.creates || f.firstMissing != "" {
			f.skip = max(f.next-f.creates, 0)
			behind = append(behind, f)
		}
	}
	err := forEach(ctx, behind, func(ctx context.Context, f *family) error {
		if _, exists := p.existing[f.parent]; !exists {
			return nil
		}
		count, err := w.useUp(ctx, f.parent, 1)
		f.skip = max(f.skip-count, 0)
		if count > f.next { // The filler got a number past all the items.
			f.served = cmp.Or(f.served, f.firstMissing)
		}
		return err
	})
	if err != nil {
		return err
	}

	if err := p.refuseServed(); err != nil && !opts.Force {
		return err
	}

	slices.SortStableFunc(behind, func(a, b *family) int { return cmp.Compare(a.skip, b.skip) })
	var needed int64
	for _, f := range behind {
		if needed += f.skip; needed > opts.MaxSkip {
			f.skip, p.result.Behind = 0, append(p.result.Behind, f.parent)
		}
		w.progress.ToSkip.Add(f.skip)
	}
	if len(p.result.Behind) > 0 && !opts.LeaveSequences {
		furthest := behind[len(behind)-1].last
		return furthest.blame(&SequenceError{absolute(p.top, furthest.Path), needed, opts.MaxSkip})
	}
	return nil
}

// skip uses up n of a parent's numbers.
func (w writer) skip(ctx context.Context, parent string, n int64) error {
	var claimed atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(n, skipsAtOnce) {
		group.Go(func() error {
			for {
				batch := min(core.MaxTxnSteps, n+core.MaxTxnSteps-claimed.Add(core.MaxTxnSteps))
				if batch <= 0 {
					return nil
				}
				if _, err := w.useUp(ctx, parent, batch); err != nil {
					return err
				}
				w.progress.Skipped.Add(batch)
			}
		})
	}
	return group.Wait()
}

// useUp makes and deletes one transaction's worth of fillers, and returns the parent's next number.
func (w writer) useUp(ctx context.Context, parent string, n int64) (int64, error) {
	var create, remove coord.Txn
	for range n {
		create.Create(names.Dir(parent)+fillerName, nil, coord.Ephemeral, coord.Sequential)
	}
	fillers, err := w.nodes.Transact(ctx, create)
	if err != nil {
		return 0, err
	}
	for _, filler := range fillers {
		remove.Delete(filler.Path)
	}
	if _, err := w.nodes.Transact(ctx, remove); err != nil {
		return 0, err
	}
	last, err := strconv.ParseInt(strings.TrimPrefix(fillers[n-1].Path, names.Dir(parent)+fillerName), 10, 64)
	return last + 1, err
}
