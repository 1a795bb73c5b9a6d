package subtree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/port"
)

// Options say what an import may do.
type Options struct {
	// Overwrite lets it replace the value of a node that has another.
	Overwrite bool
	// Force lets it change the state of a running recipe, and bring back a queue's served items.
	Force bool
	// MaxSkip is how many sequence numbers it may use up, under all parents together.
	MaxSkip int64
	// LeaveSequences lets it go on without the sequences that MaxSkip does not cover.
	LeaveSequences bool
	// Progress, if not nil, is kept up to date.
	Progress *Progress
}

// Progress counts the nodes that an import writes and the sequence numbers that it uses up.
type Progress struct{ Written, ToWrite, Skipped, ToSkip atomic.Int64 }

// A Result counts the nodes of an import.
type Result struct {
	Created, Replaced, Unchanged int
	// Behind has the parents whose sequences were left alone.
	Behind []string
}

// A DiffersError reports nodes that exist with other values. It matches ErrExists.
type DiffersError struct {
	Path   string
	Others int
}

func (e *DiffersError) Error() string {
	if e.Others == 0 {
		return fmt.Sprintf("%q exists with another value", e.Path)
	}
	return fmt.Sprintf("%q and %d more exist with other values", e.Path, e.Others)
}

func (*DiffersError) Unwrap() error { return coord.ErrExists }

// ErrPartial is matched by the error of an import that had begun to write.
var ErrPartial = errors.New("the import may be incomplete")

// Import makes nodes under a clean path, with any parents that they lack, and deletes
// none. It checks them all before it writes one. It passes over those that have their
// values already, so running it again finishes it.
func Import(ctx context.Context, s coord.Session, top string, nodes []Node, opts Options) (Result, error) {
	wanted, err := place(top, nodes)
	if err != nil {
		return Result{}, err
	}
	existing, err := List(ctx, s, top)
	if err != nil && !errors.Is(err, coord.ErrNoNode) {
		return Result{}, err
	}
	p, err := newPlan(top, wanted, existing, opts.Overwrite)
	if err != nil {
		return Result{}, err
	}
	if !opts.Force {
		uses, err := newInspection(ctx, s, top, existing).disturbed(ctx, p.writes())
		if err = cmp.Or(err, refuse(uses)); err != nil {
			return Result{}, err
		}
	}
	w := writer{s.Nodes(), opts.Progress}
	if w.progress == nil {
		w.progress = new(Progress)
	}
	if err := w.planSkips(ctx, p, opts); err != nil {
		return Result{}, err
	}
	if err := keepEmptyNodes(ctx, s, wanted, existing); err != nil {
		return Result{}, err
	}
	if err := w.carryOut(ctx, p); err != nil {
		return Result{}, fmt.Errorf("%w; %w", err, ErrPartial)
	}
	return p.result, nil
}

// keepEmptyNodes sets the wanted empty nodes that may only seem to be there: a lock's
// scaffold, or a node that another client's key implies. Either would go by itself.
func keepEmptyNodes(ctx context.Context, s coord.Session, wanted map[string]Node, existing Listing) error {
	scaffolds, err := driverHas(ctx, s, port.HasScaffolder)
	if err != nil {
		return err
	}
	kept := map[string]bool{"/": true} // A node stays for as long as its children do.
	for path := range wanted {
		parent, _ := names.Split(path)
		kept[parent] = true
	}
	var doubtful []string
	for path, node := range wanted {
		old, exists := existing[path]
		if exists && !kept[path] && len(node.Data)+len(old.Data) == 0 && old.Version == 0 && (scaffolds || old.Created == 0) {
			doubtful = append(doubtful, path)
		}
	}
	return forEach(ctx, doubtful, func(ctx context.Context, path string) error {
		_, err := s.Nodes().Set(ctx, path, nil, unchanged(existing[path]))
		if err != nil && !errors.Is(err, coord.ErrRefused) {
			err = fmt.Errorf("%w; %w", err, ErrPartial)
		}
		if err != nil {
			return wanted[path].blame(err)
		}
		return nil
	})
}

type writer struct {
	nodes    coord.Nodes
	progress *Progress
}

func (w writer) carryOut(ctx context.Context, p *plan) error {
	w.progress.ToWrite.Store(int64(p.result.Created + p.result.Replaced))
	for _, level := range p.levels() {
		err := forEach(ctx, level, func(ctx context.Context, f *family) error {
			if f.creates > 0 && f.writes[0].path == p.top { // Only its ancestors can be missing.
				_, err := w.nodes.Create(ctx, p.top, f.writes[0].data, coord.CreateParents)
				w.progress.Written.Add(1)
				return err
			}
			// Skipping comes first. So once all its children exist, a sequence is past them.
			if err := w.skip(ctx, f.parent, f.skip); err != nil {
				return err
			}
			return w.writeAll(ctx, f.writes)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// writeAll writes in order, with as much in each transaction as fits.
func (w writer) writeAll(ctx context.Context, writes []write) error {
	for len(writes) > 0 {
		var txn coord.Txn
		steps, size := 0, 0
		for _, next := range writes[:min(len(writes), core.MaxTxnSteps)] {
			if size += len(next.data); size > coord.MaxDataSize && steps > 0 {
				break
			}
			if steps++; next.replaces == nil {
				txn.Create(next.path, next.data)
			} else {
				txn.Set(next.path, next.data, unchanged(*next.replaces))
			}
		}
		if _, err := w.nodes.Transact(ctx, txn); err != nil {
			return err
		}
		writes = writes[steps:]
		w.progress.Written.Add(int64(steps))
	}
	return nil
}
