package zookeeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/names"
)

// An ownEntry stands for an entry of the lease, from before its join is sent until it has left.
type ownEntry struct {
	id string
	// removable is how many containers may go with the entry, from its parent up. Guarded by the lease's mutex.
	removable int
}

// A joining is one join, alone or in a batch.
type joining struct {
	*lease
	path, dir string
	req       driver.JoinRequest
	whole     bool // the caller wants the whole line
	own       *ownEntry
	create    edit // of the entry

	// Set by the server's answers.
	entry     string // its path
	token     uint64
	made      int // containers, from the entry's parent up
	removable int
	children  []string
	listErr   error
}

func (l *lease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	return l.join(ctx, path, req, true)
}

func (l *lease) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	line, err := l.join(ctx, path, req, false)
	if err != nil {
		return driver.Entry{}, err
	}
	return line[indexOf(line, req.ID)], nil
}

// join returns a line that has the new entry. Unless whole is set, the line may have no other.
func (l *lease) join(ctx context.Context, path string, req driver.JoinRequest, whole bool) ([]driver.Entry, error) {
	if err := l.ensembles.Err(); err != nil {
		return nil, err
	}
	if dir := l.full(path); req.Try > 0 {
		line, own, err := l.findJoined(ctx, dir, req.ID)
		if err != nil {
			return nil, err
		}
		if own >= 0 {
			if err := l.readEntry(ctx, dir, &line[own]).wait(ctx); err != nil {
				return nil, swap(err, driver.ErrNoNode, driver.ErrNoEntry)
			}
			return l.checkSequence(ctx, path, line, own)
		}
	}
	j, err := l.beginJoin(path, req, whole, encodeACL(l.ownACL()))
	if err != nil {
		return nil, err
	}
	return j.finish(ctx, j.createAlone(ctx))
}

// findJoined lists the line behind any earlier create of an entry. A create that is still to be sent
// never will be. One that went out on an older connection has been served by then, or never will be.
func (l *lease) findJoined(ctx context.Context, dir, id string) ([]driver.Entry, int, error) {
	l.mu.Lock()
	if earlier := l.entries[id]; earlier != nil {
		l.entries[id] = &ownEntry{id, earlier.removable}
	}
	l.mu.Unlock()
	line, err := l.list(ctx, dir)
	return line, indexOf(line, id), err
}

// beginJoin makes the entry known to the lease. Unless it fails, the caller must call finish.
func (l *lease) beginJoin(path string, req driver.JoinRequest, whole bool, acl []byte) (*joining, error) {
	name, ok := namePrefix(req.ID, req.Kind)
	if !ok {
		return nil, fmt.Errorf("%w: entries of the kind %q", errors.ErrUnsupported, req.Kind)
	}
	j := &joining{lease: l, path: path, dir: l.full(path), req: req, whole: whole, own: &ownEntry{id: req.ID}}
	j.create = edit{op: opCreate, path: j.dir + "/" + name, data: req.Data, acl: acl, flags: zk.FlagEphemeralSequential}
	if req.Beside != nil {
		writer, _ := parseName(req.Beside.Name)
		j.create.path, j.create.flags = fmt.Sprintf("%s%010d", j.create.path, writer.sequence), zk.FlagEphemeral
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries[req.ID] = j.own
	return j, nil
}

func (j *joining) cost() int { return costOfCreate(j.create.path, j.create.flags) }

func (c *conn) containerACL() []byte { return encodeACL(marked(c.acl(), containerMark)) }

func createContainer(path string, acl []byte) edit {
	return edit{op: opCreate, path: path, acl: acl, flags: zk.FlagContainer}
}

// choices are the numbers of missing nodes that one trip provides for, with a write for each. Once
// a write has succeeded, the entry keeps its ancestors in being, so the later writes fail.
type choices struct {
	least, most int
	inspected   int // how many nodes are looked at, from the entry's parent up, to see if they are removable
}

// createAlone makes the entry and its missing ancestors.
func (j *joining) createAlone(ctx context.Context) error {
	switch {
	case j.req.Beside != nil:
		return swap(j.attempt(ctx, choices{}), driver.ErrNoNode, driver.ErrNoEntry)
	case j.isReserved(j.dir): // Each container there needs the ACL of its parent.
		return j.inContainer(ctx, j.dir, func() error { return j.attempt(ctx, choices{}) })
	}
	g := j.forecast.guess(j.path)
	unsure := choices{most: max(g.quiet, 1), inspected: g.quiet}
	c := unsure
	if g.sure {
		c = choices{least: g.missing, most: g.missing}
	}
	for range maxReapings {
		switch err := j.attempt(ctx, c); {
		case err == nil:
			j.learn()
			return nil
		case errors.Is(err, driver.ErrNoNode):
			unsure.most = strings.Count(j.dir, "/")
		case errors.Is(err, driver.ErrExists), c.least > 0 && driverr.Answered(err):
		default:
			return err
		}
		c = unsure
	}
	return errReaped(j.dir)
}

func (j *joining) learn() { j.forecast.joined(j.path, j.made, j.made == 0 && j.removable > 0) }

// attempt makes one trip. It returns ErrNoNode or ErrExists if none of the choices was right.
func (j *joining) attempt(ctx context.Context, c choices) (err error) {
	edits := make([]edit, c.most+1) // Each write is a tail of these.
	edits[c.most] = j.create
	if c.most > 0 {
		acl := j.containerACL()
		for level := range c.most {
			edits[c.most-1-level] = createContainer(ancestor(j.dir, level), acl)
		}
	}
	t := &trip{frames: make([]byte, 0, 512), entries: []*ownEntry{j.own}}
	for missing := c.least; missing <= c.most; missing++ {
		t.write(edits[c.most-missing:])
	}
	lists := j.whole && c.least == 0
	if lists {
		t.list(j.dir)
	}
	for level := range c.inspected {
		t.getACL(ancestor(j.dir, level))
	}

	if err := j.reserve(ctx, j.cost()); err != nil {
		return err
	}
	defer func() { j.budget.settle(j.cost(), j.entry, err) }()
	if err := j.send(ctx, t); err != nil {
		return err
	}
	if err := j.awaitWrites(ctx, t, c, edits); err != nil {
		return j.end(ctx, t, err)
	}
	if lists {
		j.traffic.sawReply(j.takeListing(t.next(ctx)))
	}
	j.inspect(ctx, t, c.inspected)
	if j.listErr = j.end(ctx, t, j.listErr); j.made > 0 {
		j.listErr = nil // It needs no listing.
	}
	return nil
}

// awaitWrites takes the replies to all choices. If none has succeeded, it returns the error of the one that came nearest.
func (j *joining) awaitWrites(ctx context.Context, t *trip, c choices, edits []edit) error {
	var nearest, doubt error
	for missing := c.least; missing <= c.most; missing++ {
		r := t.next(ctx)
		switch entries, err := r.outcome(edits[c.most-missing:]); {
		case err == nil:
			j.entry, j.token, j.made, j.removable = entries[0], r.zxid, missing, missing
		case driverr.InDoubt(err):
			doubt = err
		case nearest == nil || errors.Is(nearest, driver.ErrNoNode):
			nearest = err
		}
	}
	if doubt != nil || j.entry == "" {
		return cmp.Or(doubt, nearest)
	}
	return nil
}

// takeListing returns the size of the reply.
func (j *joining) takeListing(r reply) int {
	if j.listErr = r.err; r.err == nil {
		j.children, j.listErr = parseStrings(r.body)
		j.long.Listed(j.dir, len(j.children))
	}
	return len(r.body)
}

// inspect finds the containers that other joins have made, and that this entry may take along if it is
// the last. Such a container must never have been empty. Otherwise the reaper may have listed its path,
// and would delete a node that somebody makes there after the container has gone.
func (j *joining) inspect(ctx context.Context, t *trip, levels int) {
	for level := range levels {
		r := t.next(ctx)
		if level != j.removable || r.err != nil {
			continue
		}
		node, err := parseOutline(r.body)
		if err != nil || !node.isUntouchedContainer() {
			continue
		}
		if lostNoChild := node.Cversion == node.NumChildren; lostNoChild || level == 0 && slices.ContainsFunc(j.children, isFirstChild) {
			j.removable++
		}
	}
}

func isFirstChild(name string) bool {
	e, ok := parseName(name)
	return ok && e.sequence == 0
}

// finish turns the outcome of the entry's create into that of the join.
func (j *joining) finish(ctx context.Context, err error) ([]driver.Entry, error) {
	var line []driver.Entry
	if err == nil {
		line, err = j.line(ctx)
	}
	j.mu.Lock()
	switch {
	case err == nil && mayRemoveContainers(j.req.Kind):
		j.own.removable = j.removable
	case err != nil && j.req.Try == 0 && !driverr.InDoubt(err) && j.entries[j.req.ID] == j.own:
		delete(j.entries, j.req.ID)
	}
	j.mu.Unlock()
	if err != nil {
		return nil, err
	}
	own := indexOf(line, j.req.ID)
	line[own].Token = j.token
	return j.checkSequence(ctx, j.path, line, own)
}

// line returns the line that the new entry stands in. An entry that was made with its parent is alone there.
func (j *joining) line(ctx context.Context) (line []driver.Entry, err error) {
	if j.made > 0 || !j.whole {
		_, name := names.Split(j.entry)
		j.children = []string{name}
	}
	// Without a listing, Leave could never find the entry.
	if err = j.listErr; driverr.Is(err, driver.ErrDenied, errNewPassword) && j.deleteEntry(ctx, j.entry) == nil {
		return nil, err
	}
	if err == nil {
		line, err = j.lineAmong(ctx, j.dir, j.children)
	}
	switch {
	case err != nil:
		return nil, appliedAnyway(err)
	case indexOf(line, j.req.ID) < 0:
		return nil, driver.ErrNoEntry
	}
	return line, nil
}

// checkSequence takes an entry back if its number orders nothing.
func (l *lease) checkSequence(ctx context.Context, path string, line []driver.Entry, own int) ([]driver.Entry, error) {
	if c, _ := parseName(line[own].Name); c.sequence < lastSequence {
		return line, nil
	}
	if err := l.Leave(ctx, path, line[own]); err != nil && !errors.Is(err, driver.ErrNoEntry) {
		return nil, appliedAnyway(err)
	}
	return nil, errSequenceUsedUp(l.full(path))
}
