package discovery

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/recipes/internal/recipe"
)

// ErrDisplaced reports that a later instance has registered under the same id.
var ErrDisplaced = errors.New("discovery: a later instance has taken the id")

const (
	// retryPause paces work that goes on when the retry policy has given up.
	retryPause = 100 * time.Millisecond
	// closeWait bounds how long a caller waits for its instance to be removed.
	closeWait = 3 * time.Second
)

// A Registration keeps an instance listed. If its lease is lost or its node deleted, it
// comes back by itself, whatever the retry policy. It rides out denials and refusals. It is
// safe for concurrent use.
type Registration struct {
	site     recipe.Site
	name, id string
	task     *core.Task
	updates  chan update
	ctx      context.Context // ends when the registration does, with the reason as its cause
	stop     context.CancelCauseFunc
	left     chan struct{} // closed when nothing more will be done on the server
}

type update struct {
	instance Instance
	result   chan<- error
}

// Register lists an instance. If its id is in use, as it is after a crash, Register takes
// it over at once, and a registration that still has it ends with [ErrDisplaced]. ctx bounds
// the call, not the registration. If the backend has no transactions, the error is
// [errors.ErrUnsupported].
func (r *Registry) Register(ctx context.Context, instance Instance) (*Registration, error) {
	k, err := r.newKeeper(instance.over(Instance{Registered: time.Now()}))
	if err != nil {
		return nil, err
	}
	if !r.site.Core().Has(port.HasTransactor) {
		return nil, fmt.Errorf("discovery: this backend has no transactions: %w", errors.ErrUnsupported)
	}
	g := &Registration{site: k.site, name: instance.Name, id: instance.ID, updates: make(chan update), left: make(chan struct{})}
	g.task = k.site.Core().Task(0)
	g.ctx, g.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	if err = k.site.Failed("register", k.settle(ctx)); err != nil {
		g.stop(err)
	}
	if k.wrote { // Otherwise it may lack a right, and has no instance to remove.
		g.task.GotGoing()
	}
	go g.run(k) // After a failure it only removes what may have been made.
	if err != nil {
		g.awaitLeft(ctx)
		return nil, err
	}
	return g, nil
}

// run makes every later write. It ends with the registration, or with the lease if no
// server answers by then.
func (g *Registration) run(k *keeper) {
	defer close(g.left)
	defer g.reportEnd()
	rider := g.task.Rider(g.site.Path)
	defer k.leave(rider)
	for g.ctx.Err() == nil {
		g.serveNext(k, rider)
	}
}

// serveNext waits for a reason to write, and acts on it. Each wait has a watch of its own: one
// that had last seen no node would report nothing if a new one came and went before its next read.
func (g *Registration) serveNext(k *keeper, rider *core.Rider) {
	was := k.settled
	changed, stop := signals(g.task.Adopt(g.ctx), func(ctx context.Context) iter.Seq2[coord.Node, error] { return g.firstChange(ctx, was) })
	defer stop()
	select {
	case <-g.ctx.Done():
	case <-changed:
		g.comeBack(k, rider)
	case <-k.claim.hold.Context().Done():
		g.comeBack(k, rider)
	case u := <-g.updates:
		g.serve(k, u)
	}
}

// comeBack lists the instance again, through any denial or refusal.
func (g *Registration) comeBack(k *keeper, rider *core.Rider) {
	g.endIf(rider.Do(g.ctx, func() error {
		select {
		case u := <-g.updates: // Its caller should hear of the trouble, and not wait for its end.
			g.serve(k, u)
		default:
		}
		return g.persist(k)
	}))
}

func (g *Registration) serve(k *keeper, u update) {
	k.next = &u.instance
	err := g.persist(k)
	k.next = nil
	if errors.Is(err, ErrDisplaced) { // An update that is refused ends nothing.
		g.endIf(err)
	}
	u.result <- err
}

// firstChange yields the node once it is not as it was. A registration that can never watch
// its node again could not come back, so it ends.
func (g *Registration) firstChange(ctx context.Context, was coord.Node) iter.Seq2[coord.Node, error] {
	return func(yield func(coord.Node, error) bool) {
		for node, err := range g.site.Nodes().Watch(ctx, g.site.Path) {
			if errors.Is(err, coord.ErrNoNode) {
				_ = wait.Sleep(ctx, retryPause) // Curator takes an id by a delete and a create, and gives up if the node is back in between.
			} else {
				g.endIf(err)
			}
			if !reflect.DeepEqual(node, was) {
				yield(node, err)
				return
			}
		}
	}
}

func (g *Registration) endIf(err error) {
	if err != nil {
		g.stop(g.site.Failed("keep", err))
	}
}

func (g *Registration) reportEnd() {
	switch err := g.Err(); {
	case errors.Is(err, ErrDisplaced):
		g.site.Report(context.WithoutCancel(g.ctx), core.Event{Kind: core.EventDisplaced, Label: label, Err: err})
	case errors.Is(err, coord.ErrRefused), errors.Is(err, coord.ErrDenied):
		g.site.Core().Log().Warn("coord: instance not registered", "path", g.site.Path, "error", err)
	}
}

// persist settles, through any outage.
func (g *Registration) persist(k *keeper) error {
	for {
		err := k.settle(g.ctx)
		switch {
		case g.ctx.Err() != nil:
			return context.Cause(g.ctx)
		case !errors.Is(err, coord.ErrUnavailable):
			return err
		}
		_ = wait.Sleep(g.ctx, retryPause)
	}
}

// Update replaces the instance, also for the times that it comes back. Its Name and ID must
// stay the same. Unknown fields in the stored JSON are kept, unless Extra has them too. If ctx
// ends first, the update may yet be made.
func (g *Registration) Update(ctx context.Context, instance Instance) error {
	if instance.Name != g.name || instance.ID != g.id {
		return recipe.Invalid("the registration is of %q in %q, not of %.100q in %.100q", g.id, g.name, instance.ID, instance.Name)
	}
	if err := check(instance); err != nil {
		return err
	}
	result := make(chan error, 1)
	for updates := g.updates; ; updates = nil {
		select {
		case updates <- update{instance.clone(), result}:
		case err := <-result:
			return g.site.Failed("update", err)
		case <-g.ctx.Done():
			return g.Err()
		case <-ctx.Done():
			return g.site.Failed("update", ctx.Err())
		}
	}
}

// Done is closed when the registration has ended for good. A lost lease does not end it.
func (g *Registration) Done() <-chan struct{} { return g.ctx.Done() }

// Err returns nil until Done is closed, and then why: [ErrDisplaced], [coord.ErrClosed] for the
// registration or its session, or [coord.ErrMoved].
func (g *Registration) Err() error { return context.Cause(g.ctx) }

// Close removes the instance, unless it has been displaced. It waits up to three seconds for
// the server, and then goes on in the background. It is safe to repeat, and returns nil.
func (g *Registration) Close() error {
	g.stop(g.site.Failed("keep", coord.ErrClosed))
	g.awaitLeft(context.Background())
	return nil
}

func (g *Registration) awaitLeft(ctx context.Context) {
	select {
	case <-g.left:
	case <-time.After(closeWait):
	case <-ctx.Done():
	}
}
