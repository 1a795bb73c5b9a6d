package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/coord/coord"
)

// A recipeCall is a call that may block, running beside its case.
type recipeCall[T any] struct {
	e      *env
	what   string
	cancel context.CancelFunc
	done   <-chan struct{}
	value  T
	err    error
}

func recipeStart[T any](e *env, what string, call func(context.Context) (T, error)) *recipeCall[T] {
	ctx, cancel := context.WithCancel(e.ctx)
	c := &recipeCall[T]{e: e, what: what, cancel: cancel}
	c.done = e.spawn(func() { c.value, c.err = call(ctx) })
	return c
}

// recipeWait is recipeStart for a call that has no result.
func recipeWait(e *env, what string, call func(context.Context) error) *recipeCall[struct{}] {
	return recipeStart(e, what, func(ctx context.Context) (struct{}, error) { return struct{}{}, call(ctx) })
}

// recipeDo makes a call that must succeed.
func recipeDo[T any](e *env, what string, call func(context.Context) (T, error)) T {
	return recipeStart(e, what, call).result()
}

func (c *recipeCall[T]) result() T {
	c.fails(nil)
	return c.value
}

func (c *recipeCall[T]) fails(want error) {
	receive(c.e, c.done, c.what)
	c.e.wantErr(c.err, want, c.what)
}

// blocked requires that the call does not return yet.
func (c *recipeCall[T]) blocked() {
	c.e.settle()
	select {
	case <-c.done:
		c.e.fatalf("%s returned too soon, with the error %v", c.what, c.err)
	default:
	}
}

func (c *recipeCall[T]) abandon() {
	c.cancel()
	c.fails(context.Canceled)
}

// recipeErr drops a call's result.
func recipeErr[T any](_ T, err error) error { return err }

// recipeChildren lists a node's children, as the server has them. An absent node has none.
func (e *env) recipeChildren(path string) []string {
	children, err := e.witness().Nodes().Children(e.bounded(), path)
	if !errors.Is(err, coord.ErrNoNode) {
		e.must(err, "listing "+path)
	}
	return children
}

func (e *env) recipeAwaitChildren(path string, want ...string) {
	var got []string
	e.poll(func() bool {
		got = e.recipeChildren(path)
		return slices.Equal(got, want)
	}, func() string { return fmt.Sprintf("the children of %s, which are %q, to be %q", path, got, want) })
}

func (e *env) recipeExists(path string) bool {
	exists, err := e.witness().Nodes().Exists(e.bounded(), path)
	e.must(err, "looking for "+path)
	return exists
}

func (e *env) recipeCreate(path, data string, opts ...coord.CreateOption) {
	_, err := e.witness().Nodes().Create(e.bounded(), path, []byte(data), append(opts, coord.CreateParents)...)
	e.must(err, "creating "+path)
}

func (e *env) recipeSet(path, data string) {
	e.must(recipeErr(e.witness().Nodes().Set(e.bounded(), path, []byte(data))), "setting "+path)
}

func (e *env) recipeDelete(path string) {
	e.must(e.witness().Nodes().DeleteTree(e.bounded(), path), "deleting "+path)
}

func (e *env) recipeData(path string) string {
	node, err := e.witness().Nodes().Get(e.bounded(), path)
	e.must(err, "reading "+path)
	return string(node.Data)
}

func (e *env) recipeRequireData(path, want string) {
	got := e.recipeData(path)
	e.require(got == want, "%s has the data %q, want %q", path, got, want)
}

// recipeLoseReply runs act, and requires that a reply is lost once applied is true.
func (c *client) recipeLoseReply(applied func() bool, act func()) {
	lost := c.loseReply(applied)
	act()
	receive(c.e, lost, "a reply to be lost")
}

// recipeInLine returns a test of whether a path's line has n entries or more.
func (e *env) recipeInLine(path string, n int) func() bool {
	return func() bool { return len(e.line(path)) >= n }
}
