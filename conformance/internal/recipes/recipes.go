// Package recipes has the cases for coord's recipes.
package recipes

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
)

// Cases are the cases of the section, in the order in which they start.
var Cases = slices.Concat(barrierCases, cacheCases, counterCases, queueCases, remadeCases, rwlockCases, semaphoreCases, stormCases)

const ruleCreated = "guarantee 4, fencing: a later node of a path has a higher Created, which is its holder's token"

// A pending call runs beside its case, since it may block.
type pending[T any] struct {
	e      *stage.Env
	what   string
	cancel context.CancelFunc
	done   <-chan struct{}
	value  T
	err    error
}

func start[T any](e *stage.Env, what string, call func(context.Context) (T, error)) *pending[T] {
	ctx, cancel := context.WithCancel(e.Ctx)
	c := &pending[T]{e: e, what: what, cancel: cancel}
	c.done = e.Spawn(func() { c.value, c.err = call(ctx) })
	return c
}

// startWait is start for a call that has no result.
func startWait(e *stage.Env, what string, call func(context.Context) error) *pending[struct{}] {
	return start(e, what, func(ctx context.Context) (struct{}, error) { return struct{}{}, call(ctx) })
}

// mustDo makes a call that must succeed.
func mustDo[T any](e *stage.Env, what string, call func(context.Context) (T, error)) T {
	return start(e, what, call).result()
}

func (c *pending[T]) result() T {
	c.fails(nil)
	return c.value
}

func (c *pending[T]) fails(want error) {
	stage.Receive(c.e, c.done, c.what)
	c.e.WantErr(c.err, want, c.what)
}

// blocked requires that the call does not return yet.
func (c *pending[T]) blocked() {
	c.e.Settle()
	select {
	case <-c.done:
		c.e.Fatalf("%s returned too soon, with the error %v", c.what, c.err)
	default:
	}
}

func (c *pending[T]) abandon() {
	c.cancel()
	c.fails(context.Canceled)
}

// childrenOf lists a node's children, as the server has them. An absent node has none.
func childrenOf(e *stage.Env, path string) []string {
	children, err := e.Witness().Nodes().Children(e.Bounded(), path)
	if !errors.Is(err, coord.ErrNoNode) {
		e.Must(err, "listing "+path)
	}
	return children
}

func awaitChildren(e *stage.Env, path string, want ...string) {
	var got []string
	e.Poll(func() bool {
		got = childrenOf(e, path)
		return slices.Equal(got, want)
	}, func() string { return fmt.Sprintf("the children of %s, which are %q, to be %q", path, got, want) })
}

func nodeExists(e *stage.Env, path string) bool {
	exists, err := e.Witness().Nodes().Exists(e.Bounded(), path)
	e.Must(err, "looking for "+path)
	return exists
}

func createNode(e *stage.Env, path, data string, opts ...coord.CreateOption) {
	_, err := e.Witness().Nodes().Create(e.Bounded(), path, []byte(data), append(opts, coord.CreateParents)...)
	e.Must(err, "creating "+path)
}

func setNode(e *stage.Env, path, data string) {
	e.Must(stage.ErrOf(e.Witness().Nodes().Set(e.Bounded(), path, []byte(data))), "setting "+path)
}

func deleteTree(e *stage.Env, path string) {
	e.Must(e.Witness().Nodes().DeleteTree(e.Bounded(), path), "deleting "+path)
}

func dataOf(e *stage.Env, path string) string {
	node, err := e.Witness().Nodes().Get(e.Bounded(), path)
	e.Must(err, "reading "+path)
	return string(node.Data)
}

func requireData(e *stage.Env, path, want string) {
	got := dataOf(e, path)
	e.Require(got == want, "%s has the data %q, want %q", path, got, want)
}

// withReplyLost runs act, and requires that a reply is lost once applied is true.
func withReplyLost(c *stage.Client, applied func() bool, act func()) {
	lost := c.LoseReply(applied)
	act()
	stage.Receive(c.Env, lost, "a reply to be lost")
}

// wantApplied checks the error of a write whose reply was lost. It may be nil, since
// a driver may find out what happened.
func wantApplied(e *stage.Env, err error, what string) {
	if err != nil {
		e.WantErr(err, coord.ErrUnknownOutcome, what)
	}
}

// hasEntries returns a test of whether a path's line has n entries or more.
func hasEntries(e *stage.Env, path string, n int) func() bool {
	return func() bool { return len(e.Line(path)) >= n }
}

// follow passes on what a watch yields, and fails the case on an error.
func follow[T any](e *stage.Env, what string, watch func(context.Context) iter.Seq2[T, error]) <-chan T {
	values := make(chan T)
	e.Spawn(func() {
		for value, err := range watch(e.Ctx) {
			e.Must(err, "following "+what)
			select {
			case values <- value:
			case <-e.Ctx.Done():
			}
		}
	})
	return values
}
