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

// A joining is one join, alone or in a batch.
type joining struct {
	*lease
	path, dir string
	req       driver.JoinRequest
	whole     bool // the caller wants the whole line
	own       *ownEntry
	guess     guess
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
	l.overtake(id)
	line, err := l.list(ctx, dir)
	return line, indexOf(line, id), err
}

// beginJoin makes the entry known to the lease. Unless it fails, the caller must call finish.
func (l *lease) beginJoin(path string, req driver.JoinRequest, whole bool, acl []byte) (*joining, error) {
	name, ok := namePrefix(req.ID, req.Kind)
	if !ok {
		return nil, fmt.Errorf("%w: entries of the kind %q", errors.ErrUnsupported, req.Kind)
	}
	j := &joining{lease: l, path: path, dir: l.full(path), req: req, whole: whole}
	j.create = edit{op: opCreate, path: j.dir + "/" + name, data: req.Data, acl: acl, flags: zk.FlagEphemeralSequential}
	if req.Beside != nil {
		writer, _ := parseName(req.Beside.Name)
		j.create.path, j.create.flags = fmt.Sprintf("%s%010d", j.create.path, writer.sequence), zk.FlagEphemeral
	}
	j.own, j.guess = l.enter(req.ID, path)
	return j, nil
}

func (j *joining) cost() int { return costOfCreate(j.create.path, j.create.flags) }

func (c *conn) containerACL() []byte { return encodeACL(marked(c.acl(), containerMark)) }

// appendCreates adds the creates of the entry's last ancestors, and then of the entry.
func (j *joining) appendCreates(edits []edit, missing int, containerACL []byte) []edit {
	for level := missing - 1; level >= 0; level-- {
		edits = append(edits, edit{op: opCreate, path: ancestor(j.dir, level), acl: containerACL, flags: zk.FlagContainer})
	}
	return append(edits, j.create)
}

func (j *joining) succeed(entry string, zxid uint64, made int) {
	j.entry, j.token, j.made, j.removable = entry, zxid, made, made
}

// choices are the numbers of missing nodes that one trip provides for, with a write for each. Once
// a write has succeeded, the entry keeps its ancestors in being, so the later writes fail.
type choices struct {
	least, most int
	inspected   int // how many nodes are looked at, from the entry's parent up, to see if they are removable
}

// firstChoice goes by the guess alone.
func (j *joining) firstChoice() choices {
	c := choices{least: j.guess.missing, most: j.guess.missing}
	if j.guess.shared {
		c.inspected = j.guess.quiet
	}
	return c
}

// createAlone makes the entry and its missing ancestors.
func (j *joining) createAlone(ctx context.Context) error {
	switch {
	case j.req.Beside != nil:
		return swap(j.attempt(ctx, choices{}), driver.ErrNoNode, driver.ErrNoEntry)
	case j.isReserved(j.dir): // Each container there needs the ACL of its parent.
		return j.inContainer(ctx, j.dir, func() error { return j.attempt(ctx, choices{}) })
	}
	unsure := choices{most: max(j.guess.quiet, 1), inspected: j.guess.quiet}
	c := unsure
	if j.guess.sure {
		c = j.firstChoice()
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

func (j *joining) learn() { j.forecast.joined(j.path, j.guess, j.made, j.made == 0 && j.removable > 0) }

// attempt makes one trip. It returns ErrNoNode or ErrExists if none of the choices was right.
func (j *joining) attempt(ctx context.Context, c choices) (err error) {
	var containerACL []byte
	if c.most > 0 {
		containerACL = j.containerACL()
	}
	edits := j.appendCreates(make([]edit, 0, c.most+1), c.most, containerACL) // Each write is a tail of these.
	t := &trip{frames: make([]byte, 0, 512), entries: []*ownEntry{j.own}}
	for missing := c.least; missing <= c.most; missing++ {
		t.write(edits[c.most-missing:])
	}
	j.addReads(t, c)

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
	j.takeReads(ctx, t, c)
	j.listErr = j.end(ctx, t, j.listErr)
	return nil
}

// awaitWrites takes the replies to all choices. If none has succeeded, it returns the error of the one that came nearest.
func (j *joining) awaitWrites(ctx context.Context, t *trip, c choices, edits []edit) error {
	var nearest, doubt error
	for missing := c.least; missing <= c.most; missing++ {
		r := t.next(ctx)
		switch entries, err := r.outcome(edits[c.most-missing:]); {
		case err == nil:
			j.succeed(entries[0], r.zxid, missing)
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

func (j *joining) lists(c choices) bool { return j.whole && c.least == 0 }

// addReads adds the requests that go behind the writes.
func (j *joining) addReads(t *trip, c choices) {
	if j.lists(c) {
		t.list(j.dir)
	}
	for level := c.least; level < c.inspected; level++ {
		t.getACL(ancestor(j.dir, level))
	}
}

// takeReads takes their replies, once the entry has been made.
func (j *joining) takeReads(ctx context.Context, t *trip, c choices) {
	if j.lists(c) {
		j.takeListing(t.next(ctx))
	}
	for level := c.least; level < c.inspected; level++ {
		if r := t.next(ctx); level == j.removable && r.err == nil && j.mayRemove(level, r.body) {
			j.removable++
		}
	}
}

func (j *joining) takeListing(r reply) {
	if j.made > 0 {
		return
	}
	if j.listErr = r.err; r.err == nil {
		j.children, j.listErr = parseStrings(r.body)
		j.long.Listed(j.dir, len(j.children))
	}
}

// mayRemove judges a node that this join has not made. It must be a container that has never been
// empty. Otherwise the reaper may have listed its path, and would delete whatever node came there next.
func (j *joining) mayRemove(level int, outline []byte) bool {
	node, err := parseOutline(outline)
	if err != nil || !node.isUntouchedContainer() {
		return false
	}
	hasLostNoChild := node.Cversion == node.NumChildren
	return hasLostNoChild || level == 0 && slices.ContainsFunc(j.children, isFirstChild)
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
		j.forget(j.req.ID)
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
