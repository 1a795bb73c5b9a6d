package nodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A subject is a backend with two sessions in one namespace.
type subject struct {
	url      string
	sessions [2]coord.Session
	// An observer keeps caches throughout.
	observer coord.Session
	caches   map[string]*cache.Cache
}

// A comparison makes each call on every backend. The first is ZooKeeper.
type comparison struct {
	subjects []*subject
	paths    []string // namedPaths, and some that sequential creates made
}

var namedPaths = []string{"/a", "/a/b", "/a/b/c", "/a/b.", "/ab", "/é %?#", "/é %?#/a"}

func TestBackendsBehaveAsZooKeeperDoes(t *testing.T) {
	t.Parallel()
	reference := testserver.Shared(t, testserver.ZooKeeper)
	etcd, consul := testserver.Shared(t, testserver.Etcd), testserver.Shared(t, testserver.Consul)
	postgres := testserver.Shared(t, testserver.Postgres)
	rapid.Check(t, func(t *rapid.T) {
		namespace := testserver.Namespace()
		c := &comparison{paths: slices.Clone(namedPaths)}
		for _, url := range []string{reference.URL(namespace), etcd.URL(namespace), consul.URL(namespace), postgres.URL(namespace), memory.NewURL()} {
			b := &subject{url: url}
			b.open(t, 0)
			b.open(t, 1)
			// ZooKeeper reaps a namespace that has been emptied, and its sequence with it.
			if _, err := b.sessions[0].Nodes().Create(t.Context(), "/anchor", nil); err != nil {
				t.Fatal(err)
			}
			b.openCaches(t, "/", "/a")
			c.subjects = append(c.subjects, b)
		}
		t.Repeat(map[string]func(*rapid.T){
			"create": c.create, "create more": c.create, "create yet more": c.create,
			"set": c.set, "delete": c.delete, "read": c.read, "close": c.close,
			"transact": c.transact, "transact more": c.transact, "caches": c.checkCaches,
			"lock": c.lock, "feed children": c.feedChildren,
		})
		c.compareTree(t, "/")
		c.checkCaches(t)
	})
}

func (b *subject) connect(t *rapid.T) coord.Session {
	session, err := coord.Open(t.Context(), b.url, coord.WithSessionTimeout(40*time.Second))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func (b *subject) open(t *rapid.T, i int) { b.sessions[i] = b.connect(t) }

func (b *subject) openCaches(t *rapid.T, paths ...string) {
	b.observer, b.caches = b.connect(t), map[string]*cache.Cache{}
	for _, path := range paths {
		var err error
		if b.caches[path], err = cache.Open(t.Context(), b.observer, path); err != nil {
			t.Fatal(err)
		}
	}
}

func (c *comparison) checkCaches(t *rapid.T) {
	for _, b := range c.subjects {
		for path, cached := range b.caches {
			if err := fixture.AwaitLevel(t.Context(), cached, b.observer.Nodes(), path); err != nil {
				t.Fatalf("%s: %v", b.url, err)
			}
		}
	}
}

// compare makes a call on one of the sessions, and returns what all agree on.
func (c *comparison) compare(t *rapid.T, call func(context.Context, coord.Nodes) string) string {
	return c.compareSessions(t, func(ctx context.Context, s coord.Session) string { return call(ctx, s.Nodes()) })
}

func (c *comparison) compareSessions(t *rapid.T, call func(context.Context, coord.Session) string) (want string) {
	session := rapid.IntRange(0, 1).Draw(t, "session")
	for i, b := range c.subjects {
		got := call(t.Context(), b.sessions[session])
		if i == 0 {
			want = got
		}
		if got != want || strings.Contains(got, unexpected) {
			t.Fatalf("%s gives %s, and ZooKeeper gives %s", b.url, got, want)
		}
	}
	t.Log(want)
	return want
}

func (c *comparison) path(t *rapid.T) string { return rapid.SampledFrom(c.paths).Draw(t, "path") }

var values = rapid.SliceOfN(rapid.Byte(), 0, 4)

func conditions(t *rapid.T) []coord.Condition {
	if version := rapid.SampledFrom([]int64{-1, -1, 0, 1, 2}).Draw(t, "version"); version >= 0 {
		return []coord.Condition{coord.IfVersion(version)}
	}
	return nil
}

func (c *comparison) create(t *rapid.T) {
	// A numbered name that is made by hand may collide with a later sequence, and
	// that is one of the documented differences.
	path, data := rapid.SampledFrom(namedPaths).Draw(t, "path"), values.Draw(t, "data")
	mode := rapid.SampledFrom([]coord.CreateOption{0, 0, coord.Ephemeral, coord.Sequential, coord.Ephemeral | coord.Sequential}).Draw(t, "mode")
	if mode&coord.Sequential != 0 && rapid.Bool().Draw(t, "number alone") {
		path += "/"
	}
	if rapid.Bool().Draw(t, "parents") {
		mode |= coord.CreateParents
	}
	made := c.compare(t, func(ctx context.Context, n coord.Nodes) string { return outcome(n.Create(ctx, path, data, mode)) })
	if strings.HasPrefix(made, "/") && !slices.Contains(c.paths, made) && len(c.paths) < 10 {
		c.paths = append(c.paths, made)
	}
}

func (c *comparison) set(t *rapid.T) {
	path, data, conds := c.path(t), values.Draw(t, "data"), conditions(t)
	c.compare(t, func(ctx context.Context, n coord.Nodes) string { return outcome(n.Set(ctx, path, data, conds...)) })
}

func (c *comparison) delete(t *rapid.T) {
	path, conds, remove := c.path(t), conditions(t), coord.Nodes.Delete
	if rapid.Bool().Draw(t, "tree") {
		remove = coord.Nodes.DeleteTree
	}
	c.compare(t, func(ctx context.Context, n coord.Nodes) string {
		return outcome("deleted", remove(n, ctx, path, conds...))
	})
}

func (c *comparison) transact(t *rapid.T) {
	var txn coord.Txn
	for _, path := range rapid.SliceOfNDistinct(rapid.SampledFrom(namedPaths), 1, 3, rapid.ID).Draw(t, "paths") {
		// Steps that are drawn blindly would nearly all fail.
		exists, err := c.subjects[0].sessions[0].Nodes().Exists(t.Context(), path)
		if err != nil {
			t.Fatal(err)
		}
		actions := []string{"create", "create", "create", "create", "create", "set", "delete"}
		if exists {
			actions = []string{"set", "set", "delete", "delete", "check", "number a child", "create"}
		}
		switch rapid.SampledFrom(actions).Draw(t, "action") {
		case "create":
			txn.Create(path, values.Draw(t, "data"), rapid.SampledFrom([]coord.CreateOption{0, 0, coord.Ephemeral}).Draw(t, "mode"))
		case "number a child":
			txn.Create(path+"/", nil, coord.Sequential)
		case "set":
			txn.Set(path, values.Draw(t, "data"), conditions(t)...)
		case "delete":
			txn.Delete(path)
		case "check":
			txn.Check(path, conditions(t)...)
		}
	}
	c.compare(t, func(ctx context.Context, n coord.Nodes) string {
		results, err := n.Transact(ctx, txn)
		if at, ok := errors.AsType[*coord.TxnError](err); ok {
			return fmt.Sprint("step ", at.Index, ": ", outcome(results, err))
		}
		return outcome(results, err)
	})
}

// lock locks a node as a queue does, and lets it go. The locks have a parent to themselves,
// since a lock need not count among its children.
func (c *comparison) lock(t *rapid.T) {
	path := c.path(t)
	c.compareSessions(t, func(ctx context.Context, s coord.Session) string {
		hold, node, err := core.Of(s).LockNode(ctx, path, "/anchor/lock")
		if err != nil {
			return outcome("", err)
		}
		_, _, again := core.Of(s).LockNode(ctx, path, "/anchor/lock")
		return fmt.Sprint(show(coord.Node(node), nil), show(s.Nodes().Get(ctx, "/anchor/lock")), outcome("", again), hold.Release())
	})
}

type byName struct{}

func (byName) Compare(a, b string) int { return strings.Compare(a, b) }

// feedChildren asks the observers' feeds, each of which lasts from its first use.
func (c *comparison) feedChildren(t *rapid.T) {
	of := core.SortedChildren{Path: rapid.SampledFrom([]string{"/", "/a", "/a/b"}).Draw(t, "parent"), Order: byName{}}
	want := c.compareNode(t, of.Path)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for _, b := range c.subjects {
		var got []string
		for names, err := range core.Of(b.observer).FollowChildren(ctx, of) {
			if errors.Is(err, errors.ErrUnsupported) && strings.HasPrefix(b.url, "consul:") {
				got = want
				break
			} else if err != nil {
				t.Fatalf("%s: %v", b.url, err)
			}
			// Only a delete may show late.
			got = slices.Collect(names)
			if len(got) <= len(want) {
				break
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%s feeds the children %q of %s, want %q", b.url, got, of.Path, want)
		}
	}
}

func (c *comparison) read(t *rapid.T) { c.compareNode(t, c.path(t)) }

// close replaces a session, and so ends its ephemeral nodes.
func (c *comparison) close(t *rapid.T) {
	session := rapid.IntRange(0, 7).Draw(t, "session")
	if session > 1 {
		t.Skip("sessions are costly")
	}
	for _, b := range c.subjects {
		if err := b.sessions[session].Close(); err != nil {
			t.Fatal(err)
		}
		b.open(t, session)
	}
}

func (c *comparison) compareNode(t *rapid.T, path string) (children []string) {
	c.compare(t, func(ctx context.Context, n coord.Nodes) string {
		var err error
		children, err = n.Children(ctx, path)
		return path + ": " + show(n.Get(ctx, path)) + " " + outcome(children, err)
	})
	return children
}

func (c *comparison) compareTree(t *rapid.T, path string) {
	for _, child := range c.compareNode(t, path) {
		c.compareTree(t, strings.TrimSuffix(path, "/")+"/"+child)
	}
}
