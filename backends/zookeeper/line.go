package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/wait"
)

func (l *lease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	line, _, err := l.join(ctx, path, req, true)
	return line, err
}

func (l *lease) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	line, own, err := l.join(ctx, path, req, false)
	if err != nil {
		return driver.Entry{}, err
	}
	return line[own], nil
}

// join returns the new entry as line[own]. Unless whole is set, the line may have no other.
func (l *lease) join(ctx context.Context, path string, req driver.JoinRequest, whole bool) (line []driver.Entry, own int, err error) {
	if err := l.ensembles.Err(); err != nil {
		return nil, -1, err
	}
	dir, own := l.full(path), -1
	if req.Try > 0 {
		if line, own, err = l.findJoined(ctx, dir, req.ID); err == nil && own >= 0 {
			err = swap(l.readEntry(ctx, dir, &line[own]).wait(ctx), driver.ErrNoNode, driver.ErrNoEntry)
		}
	}
	create := func() (err error) {
		line, own, err = l.createEntry(ctx, dir, req, whole)
		return err
	}
	switch {
	case err != nil || own >= 0:
	case req.Beside != nil:
		err = swap(create(), driver.ErrNoNode, driver.ErrNoEntry)
	default:
		err = l.inContainer(ctx, dir, create)
	}
	if err != nil {
		if req.Try == 0 && !driverr.InDoubt(err) {
			l.forgetJoin(req.ID)
		}
		return nil, -1, err
	}

	if c, _ := parseName(line[own].Name); c.sequence >= lastSequence {
		if err := l.Leave(ctx, path, line[own]); err != nil && !errors.Is(err, driver.ErrNoEntry) {
			return nil, -1, appliedAnyway(err)
		}
		return nil, -1, errSequenceUsedUp(dir)
	}
	return line, own, nil
}

// createEntry sends the create and, for the whole line, a listing close behind it.
func (l *lease) createEntry(ctx context.Context, dir string, req driver.JoinRequest, whole bool) ([]driver.Entry, int, error) {
	name, ok := namePrefix(req.ID, req.Kind)
	if !ok {
		return nil, -1, fmt.Errorf("%w: entries of the kind %q", errors.ErrUnsupported, req.Kind)
	}
	flags := int32(zk.FlagEphemeralSequential)
	if req.Beside != nil {
		writer, _ := parseName(req.Beside.Name)
		name, flags = fmt.Sprintf("%s%010d", name, writer.sequence), zk.FlagEphemeral
	}
	barrier, written := newBarrier(opCreate, dir+"/"+name)
	l.mu.Lock()
	l.joins[req.ID] = written
	l.mu.Unlock()

	var made string
	create := l.create(ctx, small, barrier, zk.CreateRequest{Path: barrier.path, Data: req.Data, Acl: l.ownACL(), Flags: flags}, &made)
	var children []string
	listErr := wait.For(ctx, written)
	if listErr == nil && whole && !create.failed() {
		listErr = l.do(ctx, largeReply, nil, l.children(dir, &children))
	}
	if err := create.wait(ctx); err != nil {
		return nil, -1, err
	}
	if !whole {
		children, listErr = []string{strings.TrimPrefix(made, dir+"/")}, nil
	}
	if errors.Is(listErr, driver.ErrDenied) {
		// Without a listing, Leave could never find the entry.
		if l.deleteEntry(ctx, made) == nil {
			return nil, -1, listErr
		}
	}
	var line []driver.Entry
	if listErr == nil {
		line, listErr = l.lineAmong(ctx, dir, children)
	}
	if listErr != nil {
		return nil, -1, appliedAnyway(listErr)
	}
	own := indexOf(line, req.ID)
	if own < 0 {
		return nil, -1, driver.ErrNoEntry
	}
	line[own].Token = barrier.zxid
	return line, own, nil
}

func indexOf(line []driver.Entry, id string) int {
	return slices.IndexFunc(line, func(e driver.Entry) bool { return e.ID == id })
}

// findJoined lists the line behind any earlier create of an entry. A create that
// went out on an older connection has been served by then, or never will be.
func (l *lease) findJoined(ctx context.Context, dir, id string) ([]driver.Entry, int, error) {
	l.mu.Lock()
	earlier := l.joins[id]
	l.mu.Unlock()
	if earlier != nil {
		if err := wait.For(ctx, earlier); err != nil {
			return nil, -1, err
		}
	}
	line, err := l.list(ctx, dir)
	return line, indexOf(line, id), err
}

func (l *lease) forgetJoin(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.joins, id)
}

// notNull keeps data from being stored as null, on which Curator fails.
func notNull(data []byte) []byte {
	if data == nil {
		return []byte{}
	}
	return data
}

func (l *lease) children(dir string, into *[]string) func() error {
	return l.childrenAndStat(dir, into, new(*zk.Stat))
}

func (l *lease) childrenAndStat(dir string, into *[]string, stat **zk.Stat) func() error {
	return func() (err error) {
		*into, *stat, err = l.client.Children(dir)
		size := 0
		for _, name := range *into {
			size += len(name)
		}
		l.traffic.sawReply(size)
		l.long.Listed(dir, len(*into))
		return err
	}
}

func (l *lease) list(ctx context.Context, dir string) ([]driver.Entry, error) {
	var children []string
	if err := l.fresh(ctx, l.children(dir, &children)); err != nil {
		return nil, swap(err, driver.ErrNoNode, nil)
	}
	return l.lineAmong(ctx, dir, children)
}

func (l *lease) readEntry(ctx context.Context, dir string, e *driver.Entry) *call {
	path, c := dir+"/"+childOf(*e), newCall()
	l.launch(ctx, small, nil, func() error {
		data, stat, err := l.client.Get(path)
		if err == nil {
			e.Data, e.Token = data, uint64(stat.Czxid) //nolint:gosec // A zxid is positive.
		}
		return err
	}, c.finish)
	return c
}

func (l *lease) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	dir := l.full(path)
	rest, err := l.list(ctx, dir)
	if err != nil {
		return nil, err
	}
	var line []driver.Entry
	for len(line) < detail && len(rest) > 0 {
		reads := make([]*call, min(detail-len(line), len(rest)))
		for i := range reads {
			reads[i] = l.readEntry(ctx, dir, &rest[i])
		}
		for i, read := range reads {
			if err := read.wait(ctx); err == nil {
				line = append(line, rest[i])
			} else if !errors.Is(err, driver.ErrNoNode) {
				return nil, err
			}
		}
		rest = rest[len(reads):]
	}
	return append(line, rest...), nil
}

func (l *lease) Leave(ctx context.Context, path string, e driver.Entry) (err error) {
	defer func() {
		if err == nil || errors.Is(err, driver.ErrNoEntry) {
			l.forgetJoin(e.ID)
		}
	}()
	dir := l.full(path)
	if e.Name == "" {
		line, own, err := l.findJoined(ctx, dir, e.ID)
		if err != nil {
			return err
		}
		if own < 0 {
			return driver.ErrNoEntry
		}
		e = line[own]
	}
	l.mu.Lock()
	_, own := l.joins[e.ID]
	l.mu.Unlock()
	if !own { // The server would delete another session's entry too.
		return driver.ErrNoEntry
	}
	if c, _ := parseName(e.Name); c.marker == markerOf(driver.Latch) {
		err = l.leaveLatch(ctx, dir, e.Name)
	} else {
		err = l.deleteEntry(ctx, dir+"/"+e.Name)
	}
	return swap(err, driver.ErrNoNode, driver.ErrNoEntry)
}

func (l *lease) SetEntryData(ctx context.Context, path string, e driver.Entry, data []byte) error {
	if err := l.keepOriginal(ctx, path, e); err != nil {
		return err
	}
	err := l.do(ctx, small, nil, func() error {
		_, err := l.client.Set(l.full(path)+"/"+childOf(e), notNull(data), -1)
		return err
	})
	return swap(err, driver.ErrNoNode, driver.ErrNoEntry)
}
