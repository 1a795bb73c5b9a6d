package move

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/signpost"
)

// contents is what a side stores.
type contents struct {
	driver.Tree
	of    *visitor
	lines []driver.LineInfo
}

func (v *visitor) contents(ctx context.Context) (contents, error) {
	c := contents{of: v}
	reads, ctx := errgroup.WithContext(ctx)
	reads.Go(func() (err error) {
		c.lines, err = v.session.Survey(ctx, "/")
		return err
	})
	reads.Go(func() (err error) {
		if core.Offers[driver.Copier](v.session) {
			c.Tree, err = core.ReadAtLength(ctx, v.session, "", func(ctx context.Context, l driver.Lease) (driver.Tree, error) {
				return ability[driver.Copier](l).ReadTree(ctx)
			})
		}
		return err
	})
	err := reads.Wait()
	return c, v.blame(err)
}

// liveContents is contents without the entries of dead sessions, where it falls to clients to remove those.
func (v *visitor) liveContents(ctx context.Context) (contents, error) {
	for before := math.MaxInt; ; {
		c, err := v.contents(ctx)
		users := len(c.users())
		if err != nil || users >= before { // A live session can look overdue for ever.
			return c, err
		}
		before = users
		reaped := false
		for _, line := range c.lines {
			waited, err := v.outwaitOverdue(ctx, line.Path)
			if err != nil {
				return c, err
			}
			reaped = reaped || waited
		}
		if !reaped {
			return c, nil
		}
	}
}

func contentsOfBoth(ctx context.Context, from, to *visitor) (source, target contents, _ error) {
	reads, ctx := errgroup.WithContext(ctx)
	reads.Go(func() (err error) {
		source, err = from.contents(ctx)
		return err
	})
	reads.Go(func() (err error) {
		target, err = to.liveContents(ctx)
		return err
	})
	if err := reads.Wait(); err != nil {
		return contents{}, contents{}, err
	}
	return source, target, nil
}

func (c contents) paths() []string { return slices.Sorted(maps.Keys(c.Nodes)) }

// changeSince returns a node that has been written since an earlier reading. Parents that
// exist only for lines come and go by themselves, and do not count.
func (c contents) changeSince(earlier contents) (path string, found bool) {
	for path, node := range c.Nodes {
		old, existed := earlier.Nodes[path]
		if !node.Scaffold && (!existed || old.Created != node.Created || old.Version != node.Version || !bytes.Equal(old.Data, node.Data)) {
			return path, true
		}
	}
	for path, old := range earlier.Nodes {
		if _, exists := c.Nodes[path]; !exists && !old.Scaffold && !old.Ephemeral {
			return path, true
		}
	}
	return "", false
}

// users names the entries and ephemeral nodes, each of which has a live session behind it.
func (c contents) users() (users []string) {
	where := ""
	if c.of.name != "" {
		where = " on " + c.of.name
	}
	for _, line := range slices.Concat(c.lines, c.OtherLines) {
		for _, e := range line.Entries {
			users = append(users, fmt.Sprintf("the %s entry %.100q at %q%s", e.Kind, e.Data, line.Path, where))
		}
	}
	for _, path := range c.paths() {
		if c.Nodes[path].Ephemeral {
			users = append(users, fmt.Sprintf("the ephemeral node %q%s", path, where))
		}
	}
	return users
}

func stragglers(all ...[]string) error {
	if found := slices.Concat(all...); len(found) > 0 {
		return &StragglerError{found}
	}
	return nil
}

// requireEmpty refuses a TO that has anything.
func (c contents) requireEmpty() error {
	if users := c.users(); len(users) > 0 {
		return conflictf("TO is in use: it has %s; move into a fresh namespace", users[0])
	}
	if paths := c.paths(); len(paths) > 1 {
		return conflictf("TO already has data, such as %q; move into a fresh namespace", paths[1])
	}
	return nil
}

// requireNoneInside refuses a namespace with another inside it that has a signpost in use.
// The copy would take that one's nodes, and leave its sessions and its numbering behind.
func (c contents) requireNoneInside() error {
	for _, path := range slices.Sorted(maps.Keys(c.Signposts)) {
		if post, err := signpost.Parse(driver.Signpost{Data: c.Signposts[path], Version: 1}); err != nil || !post.Idle() {
			return overlap(c.of, c.of.side.Driver.Namespace+path)
		}
	}
	return nil
}

func overlap(v *visitor, namespace string) error {
	return conflictf("%s overlaps the namespace %q, which is part of a move or has had its tokens raised; namespaces that overlap cannot move apart",
		v.name, cmp.Or(namespace, "/"))
}
