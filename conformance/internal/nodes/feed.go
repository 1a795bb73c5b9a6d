package nodes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
)

const ruleFeed = "a feed reports every node of its subtree, each change to one, and nothing else"

var feedCases = []stage.Case{
	{Name: "Feed/Changes", Rule: ruleFeed, Needs: stage.HasFeeder, Run: feedChanges},
	{Name: "Feed/BesideWatches", Rule: "feeds and watches of one path do not disturb each other", Needs: stage.HasFeeder, Run: feedBesideWatches},
}

// A feed is what the calls of a driver's Feed have reported.
type feed struct {
	e    *stage.Env
	stop func()

	mu          sync.Mutex
	nodes       map[string]string // their data and versions
	unsupported bool
}

// startFeed returns after the first report. It calls Feed again after an error, which a
// driver may return whenever it is unsure.
func startFeed(c *stage.Client, subtree driver.Subtree) *feed {
	ctx, cancel := context.WithCancel(c.Env.Ctx)
	f, listed := &feed{e: c.Env}, make(chan struct{})
	noteListed := sync.OnceFunc(func() { close(listed) })
	ended := c.Env.Spawn(func() {
		defer noteListed()
		for ; ctx.Err() == nil; c.Env.Sleep(c.Env.Timeout / 100) {
			nodes := map[string]string{}
			err := c.Tap.Tapped().Feed(ctx, subtree, func(changes []driver.Change) {
				f.apply(nodes, changes)
				noteListed()
			})
			if errors.Is(err, errors.ErrUnsupported) {
				f.unsupported = true
				return
			}
		}
	})
	f.stop = func() {
		cancel()
		stage.Receive(c.Env, ended, "Feed to return")
	}
	stage.Receive(c.Env, listed, "the first report of Feed")
	return f
}

func (f *feed) apply(nodes map[string]string, changes []driver.Change) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.nodes = nodes
	for _, change := range changes {
		if delete(nodes, change.Path); change.Node != nil {
			nodes[change.Path] = fmt.Sprintf("%s@%d", change.Node.Data, change.Node.Version)
		}
	}
}

// has takes nodes as path=data@version.
func (f *feed) has(want ...string) (got string, ok bool) {
	wanted := map[string]string{}
	for _, node := range want {
		path, state, _ := strings.Cut(node, "=")
		wanted[path] = state
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return fmt.Sprint(f.nodes), f.unsupported || maps.Equal(f.nodes, wanted)
}

func (f *feed) await(want ...string) {
	var got string
	f.e.Poll(func() (ok bool) {
		got, ok = f.has(want...)
		return ok
	}, func() string { return fmt.Sprintf("the feed, which has %s, to have %q", got, want) })
}

func feedChanges(e *stage.Env) {
	t := treeOf(e.Witness())
	t.create("/t/a/too-deep", "", coord.CreateParents)
	t.create("/t-beside", "")
	f := startFeed(e.Open("reader"), driver.Subtree{Path: "/t", Depth: 1})
	defer f.stop()
	got, ok := f.has("/t=@0", "/t/a=@0")
	e.Require(ok, "the first report is %s", got)

	e.Must(stage.ErrOf(e.Witness().Mutex("/t").Lock(e.Bounded())), "locking the subtree's path")
	t.create("/t/a/too-deep-too", "")
	t.set("/t-beside", "")
	t.set("/t", "top")
	t.create("/t/b", "new", coord.Ephemeral)
	f.await("/t=top@1", "/t/a=@0", "/t/b=new@0")
	t.set("/t/b", "set")
	e.Must(t.DeleteTree(e.Bounded(), "/t/a"), "deleting a tree")
	f.await("/t=top@1", "/t/b=set@1")
}

func feedBesideWatches(e *stage.Env) {
	t, c := treeOf(e.Witness()), e.Open("reader")
	t.create("/t", "")
	first, second := startFeed(c, driver.Subtree{Path: "/t", Depth: 1}), startFeed(c, driver.Subtree{Path: "/t", Depth: 2})
	for node, err := range c.Nodes().Watch(e.Bounded(), "/t") {
		e.Must(err, "watching the subtree's top")
		switch node.Version {
		case 0:
			first.stop()
			t.create("/t/a", "")
			second.await("/t=@0", "/t/a=@0")
		case 1:
			t.delete("/t/a")
			second.await("/t=@1")
			second.stop()
		default:
			return
		}
		t.set("/t", "")
	}
	e.Fatalf("a watch has not reported a change")
}
