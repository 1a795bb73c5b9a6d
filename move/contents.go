package move

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/signpost"
)

// contents is what a side stores.
type contents struct {
	driver.Tree
	of    *visitor
	lines []driver.LineInfo
	// bystanders are leaders of client-go's with nobody in line behind them. They have no tokens, and
	// a Kubernetes namespace may have those of any number of unrelated programs. So they are no users.
	bystanders []driver.LineInfo
}

func isBystander(line driver.LineInfo) bool {
	return len(line.Entries) == 1 && strings.HasPrefix(line.Entries[0].Name, names.ClientGoPrefix)
}

func (v *visitor) contents(ctx context.Context) (contents, error) {
	c := contents{of: v}
	reads, ctx := errgroup.WithContext(ctx)
	reads.Go(func() error {
		lines, err := v.session.Survey(ctx, "/")
		if v.spreads() {
			lines = slices.DeleteFunc(lines, signpost.IsOwnLine)
		}
		for _, line := range lines {
			if isBystander(line) {
				c.bystanders = append(c.bystanders, line)
			} else {
				c.lines = append(c.lines, line)
			}
		}
		return err
	})
	reads.Go(func() (err error) {
		if v.session.Has(port.HasCopier) {
			c.Tree, err = core.ReadAtLength(ctx, v.session, "", func(ctx context.Context, l port.Lease) (driver.Tree, error) {
				return l.Mover().ReadTree(ctx)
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

// requireNoneInside is mayOverlap for the namespaces inside this one.
func (c contents) requireNoneInside() error {
	for _, path := range slices.Sorted(maps.Keys(c.Signposts)) {
		namespace := c.of.side.Driver.Namespace + path
		post, err := signpost.Parse(driver.Signpost{Data: c.Signposts[path], Version: 1})
		if err != nil {
			return conflictf("%s overlaps the namespace %q, whose signpost is damaged or needs a newer release of coord", c.of.name, namespace)
		}
		if err := c.of.mayOverlap(namespace, post); err != nil {
			return err
		}
	}
	return nil
}

// mayOverlap refuses a side of a move that overlaps one of another move, or a namespace whose
// tokens are higher. The copy would take that one's nodes, and leave its numbering behind.
func (v *visitor) mayOverlap(namespace string, post signpost.Post) error {
	refuse := func(why string) error {
		return conflictf("%s overlaps the namespace %q, %s", v.name, cmp.Or(namespace, "/"), why)
	}
	switch {
	case post.Moving():
		return refuse("which is part of this move or another; namespaces that overlap cannot move apart, so choose another TO, or abort the other move")
	case post.Arrival.Stage != "" || post.Departure.Stage == signpost.Moved:
		return refuse("which was part of a move; namespaces that overlap cannot move apart, so choose one that does not overlap it")
	case post.Numbering.Base > v.base:
		return refuse(fmt.Sprintf(`which has had its tokens raised higher; run "coord tokens raise --above %d" on %s before the move starts`, post.Numbering.Base, v.name))
	}
	return nil
}
