// Package value provides bytes that processes share and change atomically, stored
// as Curator's SharedValue and DistributedAtomicValue are.
//
// No change is applied twice. One that gets no answer returns
// [coord.ErrUnknownOutcome], and has been or will be applied once or not at all.
package value

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/internal/recipe"
)

// A Value is the data of a node, of up to [coord.MaxDataSize] bytes. An absent
// node counts as empty. A Value is safe for concurrent use.
type Value struct {
	site   recipe.Site
	fenced bool
	hold   coord.Hold
	rivals *rivalry
}

// New returns the value at a path. It touches no server.
func New(session coord.Session, path string) (*Value, error) {
	site, err := recipe.AtNode(session, path)
	if err != nil {
		return nil, err
	}
	return &Value{site: site, rivals: new(rivalry)}, nil
}

// IfHeld returns the same value with its changes fenced: they fail with
// [coord.ErrLost] unless the hold still owns its lock. See [coord.IfHeld].
func (v *Value) IfHeld(hold coord.Hold) *Value {
	return &Value{site: v.site, fenced: true, hold: hold, rivals: v.rivals}
}

// Get returns the data, reflecting every change that finished before the call.
func (v *Value) Get(ctx context.Context) ([]byte, error) {
	node, err := v.site.Nodes().Get(ctx, v.site.Path)
	return node.Data, recipe.Ignore(err, coord.ErrNoNode)
}

// Watch yields the data, now and when it changes. It may merge changes, but
// always comes to the latest, through outages and lost leases. It ends with ctx,
// or after an error.
func (v *Value) Watch(ctx context.Context) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		var last *string
		for node, err := range v.site.Nodes().Watch(ctx, v.site.Path) {
			data := string(node.Data)
			if err = recipe.Ignore(err, coord.ErrNoNode); err == nil && last != nil && *last == data {
				continue
			}
			if !yield(node.Data, err) || err != nil {
				return
			}
			last = &data
		}
	}
}

// Init gives the value its first data, and reports whether it did. It leaves a
// node that exists alone.
func (v *Value) Init(ctx context.Context, data []byte) (bool, error) {
	err := v.create(ctx, data)
	return err == nil, recipe.Ignore(err, coord.ErrExists)
}

// Set replaces the data.
func (v *Value) Set(ctx context.Context, data []byte) error {
	_, err := v.Update(ctx, func([]byte) ([]byte, error) { return data, nil })
	return err
}

var errDiffers = errors.New("the value has other data")

// CompareAndSet replaces the data if it equals old, and reports whether it did.
func (v *Value) CompareAndSet(ctx context.Context, old, data []byte) (bool, error) {
	_, err := v.Update(ctx, func(now []byte) ([]byte, error) {
		if !bytes.Equal(now, old) {
			return nil, errDiffers
		}
		return data, nil
	})
	return err == nil, recipe.Ignore(err, errDiffers)
}

// Update writes what change makes of the data, and returns that. If another writer
// comes first, it calls change again. An error from change is returned as it is, and
// nothing is written.
//
// Writers that keep getting in each other's way take turns, so that none starves. A turn
// lasts a tenth of the session timeout at most, so change should be quick.
func (v *Value) Update(ctx context.Context, change func(now []byte) ([]byte, error)) (_ []byte, err error) {
	t := &turn{Value: v}
	defer t.end()
	defer func() {
		if t.conflicts > 0 && errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("%w; other writers came first %d times", err, t.conflicts)
		}
	}()
	for {
		node, err := t.read(ctx)
		absent := errors.Is(err, coord.ErrNoNode)
		if err != nil && !absent {
			return nil, err
		}
		began := time.Now()
		data, err := change(node.Data)
		switch {
		case err != nil:
			return nil, err
		case absent:
			err = v.create(ctx, data)
		default:
			err = v.replace(ctx, data, node)
		}
		if err == nil {
			return data, nil
		}
		if !errors.Is(err, coord.ErrBadVersion) && !errors.Is(err, coord.ErrExists) && !errors.Is(err, coord.ErrNoNode) {
			return nil, err
		}
		t.lostRace(ctx, time.Since(began))
	}
}

func (v *Value) create(ctx context.Context, data []byte) error {
	if !v.fenced {
		return v.site.Create(ctx, data)
	}
	return v.site.WithParent(ctx, func() error {
		_, err := v.site.Nodes().CreateIfHeld(ctx, v.hold, v.site.Path, data)
		return err
	})
}

func (v *Value) replace(ctx context.Context, data []byte, node coord.Node) error {
	conds := []coord.Condition{coord.IfUnchanged(node)}
	if v.fenced {
		conds = append(conds, coord.IfHeld(v.hold))
	}
	_, err := v.site.Nodes().Set(ctx, v.site.Path, data, conds...)
	return err
}
