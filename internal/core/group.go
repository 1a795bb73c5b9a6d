package core

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// Group is several holds that act as one. It implements coord.Hold.
type Group struct {
	holds   []part
	ctx     context.Context
	release func() error
}

// Combine joins one or more holds. The group ends as soon as any of them does.
// Its context has the values of all of theirs, so it re-enters each lock.
func Combine(held ...Held) *Group {
	g := &Group{holds: partsOf(held)}
	values := groupValues{Context: context.Background()}
	for _, h := range g.holds {
		values.all = append(values.all, context.WithoutCancel(h.base().ctx))
	}
	var cancel context.CancelCauseFunc
	g.ctx, cancel = context.WithCancelCause(values)
	for _, h := range g.holds {
		h.base().onEnd(cancel)
	}
	g.release = sync.OnceValue(func() error {
		cancel(ErrReleased)
		return errors.Join(releaseTogether(g.holds, part.Release)...)
	})
	return g
}

// groupValues looks a value up in several contexts.
type groupValues struct {
	context.Context
	all []context.Context
}

func (v groupValues) Value(key any) any {
	var first any
	for _, ctx := range v.all {
		value := ctx.Value(key)
		if h, ok := value.(*Hold); ok && h.ctx.Err() == nil {
			return h
		}
		if first == nil {
			first = value
		}
	}
	return first
}

func (g *Group) parts() []part { return g.holds }

// Context ends when the first of the holds does.
func (g *Group) Context() context.Context { return g.ctx }

// Token returns the first hold's token.
func (g *Group) Token() uint64 { return g.holds[0].Token() }

// Err returns nil while every hold is safe to act on.
func (g *Group) Err() error {
	for _, h := range g.holds {
		h.base().lease.endIfLapsed()
	}
	return context.Cause(g.ctx)
}

// Deadline returns the earliest of the holds' deadlines.
func (g *Group) Deadline() time.Time {
	deadlines := make([]time.Time, len(g.holds))
	for i, h := range g.holds {
		deadlines[i] = h.base().Deadline()
	}
	return slices.MinFunc(deadlines, time.Time.Compare)
}

// Release releases every hold.
func (g *Group) Release() error { return g.release() }
