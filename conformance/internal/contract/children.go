package contract

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
)

var childFeedCases = []stage.Case{
	{Name: "ChildFeed", Rule: "a feed of children tells of each that comes or goes, and of nothing else", Needs: stage.HasChildFeeder, Run: childFeedChanges},
	{Name: "ChildFeed/Fresh", Rule: "Changes reflects every create that finished before the call", Needs: stage.HasChildFeeder, Run: childFeedIsFresh},
	{Name: "ChildFeed/Break", Rule: "a feed of children that could miss a change signals, and fails", Needs: stage.HasChildFeeder, Run: childFeedBreaks},
}

// A childSet is what a feed of children has said.
type childSet struct {
	e     *stage.Env
	feed  driver.ChildFeed
	names map[string]bool
	more  driver.Signal
}

// feedChildren returns nil if the server is too old for it.
func (l bare) feedChildren(path string) *childSet {
	feed, err := l.FeedChildren(l.e.Ctx, path)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	l.e.Must(err, "FeedChildren")
	return &childSet{e: l.e, feed: feed, names: map[string]bool{}}
}

func (c *childSet) update() error {
	changes, more, err := c.feed.Changes(c.e.Bounded())
	maps.Copy(c.names, changes)
	maps.DeleteFunc(c.names, func(_ string, there bool) bool { return !there })
	c.more = more
	return err
}

func (c *childSet) sorted() []string { return slices.Sorted(maps.Keys(c.names)) }

func (c *childSet) requireNow(want ...string) {
	c.e.Must(c.update(), "Changes")
	c.e.Require(slices.Equal(c.sorted(), want), "the feed has the children %q, want %q", c.sorted(), want)
}

// await asks only after a signal. It returns the feed's error.
func (c *childSet) await(want ...string) (err error) {
	for err == nil && !slices.Equal(c.sorted(), want) {
		stage.Receive(c.e, c.more, fmt.Sprintf("a signal from the feed, which has %q and not %q", c.sorted(), want))
		err = c.update()
	}
	return err
}

func witnessCreates(e *stage.Env, path string) {
	e.Must(stage.ErrOf(e.Witness().Nodes().Create(e.Bounded(), path, nil, coord.CreateParents)), "creating "+path)
}

func childFeedChanges(e *stage.Env) {
	l, tree := openBare(e, "reader"), e.Witness().Nodes()
	early := l.feedChildren("/p")
	if early == nil {
		return
	}
	early.requireNow()
	witnessCreates(e, "/p/a/deeper")
	witnessCreates(e, "/p-beside/b")
	e.Must(stage.ErrOf(e.Witness().Mutex("/p").Lock(e.Bounded())), "locking the path")
	e.Must(early.await("a"), "Changes")

	late := l.feedChildren("/p")
	late.requireNow("a")
	e.Must(tree.Delete(e.Bounded(), "/p/a/deeper"), "deleting a grandchild")
	witnessCreates(e, "/p/b")
	e.Must(late.await("a", "b"), "Changes")
	e.Must(tree.Delete(e.Bounded(), "/p/a"), "deleting a child")
	e.Must(late.await("b"), "Changes")
	e.Must(early.await("b"), "Changes")
}

func childFeedIsFresh(e *stage.Env) {
	l := openBare(e, "reader")
	l.Delay(e.Timeout / 200) // News then reaches the reader after the writer has its answer.
	children := l.feedChildren("/p")
	if children == nil {
		return
	}
	var want []string
	for i := range 5 {
		children.requireNow(want...)
		want = append(want, fmt.Sprint(i))
		witnessCreates(e, "/p/"+want[i])
	}
}

func childFeedBreaks(e *stage.Env) {
	l := openBare(e, "reader")
	children := l.feedChildren("/p")
	if children == nil {
		return
	}
	children.requireNow()
	l.Refuse()
	witnessCreates(e, "/p/a")
	l.Heal()
	e.Logf("the feed's error: %v", children.await("a"))
}
