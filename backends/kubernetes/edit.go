package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/wait"
)

// Every write of a line is a compare-and-set, and a lease makes one at a time for each line.
// A write adds at most one entry, since its version is that entry's token. Removals that are
// waiting ride along with it.

// An edit is one call's change to a line.
type edit struct {
	// apply returns the line as it is to be. It may be called again, with a later one.
	apply func(line) (line, error)
	// path is that of a line that may have to be made. Only a join has one.
	path string
	// rides is for a removal, which does no harm if it is sent after its caller has given up.
	rides bool

	refused error // by apply
	outcome chan outcome
}

type outcome struct {
	line line
	err  error
}

// edit returns a line as it was once e had been applied to it.
func (l *lease) edit(ctx context.Context, name string, e *edit) (line, error) {
	m, done := l.mirrors.use(name)
	defer done()
	if e.outcome = make(chan outcome, 1); e.rides {
		m.addRider(e)
	}
	select {
	case o := <-e.outcome:
		return o.line, o.err
	case <-ctx.Done():
		if e.rides && !m.removeRider(e) {
			return nil, ctx.Err()
		}
		return nil, driver.NotApplied(ctx.Err())
	case m.turn <- struct{}{}:
	}
	if len(e.outcome) == 0 {
		m.removeRider(e)
		l.write(ctx, m, e)
	}
	<-m.turn
	o := <-e.outcome
	return o.line, o.err
}

func (m *mirror) addRider(e *edit) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.riders = append(m.riders, e)
}

// removeRider reports false if a write has taken e along.
func (m *mirror) removeRider(e *edit) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.Index(m.riders, e)
	if i >= 0 {
		m.riders = slices.Delete(m.riders, i, i+1)
	}
	return i >= 0
}

// write commits an edit and the riders, and tells each how that went.
func (l *lease) write(ctx context.Context, m *mirror, own *edit) {
	m.mu.Lock()
	edits := slices.Concat(m.riders, []*edit{own})
	m.riders = nil
	m.mu.Unlock()

	ln, err := l.commit(ctx, m, own.path, edits)
	for _, e := range edits {
		e.outcome <- outcome{ln, cmp.Or(err, e.refused)}
	}
}

// commit starts from what the mirror has, which saves a read unless another session has written since.
func (l *lease) commit(ctx context.Context, m *mirror, path string, edits []*edit) (line, error) {
	s, _ := m.current()
	for fresh, conflicts := false, 0; ; fresh = true {
		began := time.Now()
		switch next := applyAll(edits, s.line); {
		case s.err != nil: // It may have been mended since.
		case s.object == nil && len(next) > 0:
			made, err := l.createLine(ctx, m, path)
			if err == nil {
				s = made
				continue
			}
			if !errors.Is(err, errConflict) {
				return nil, driver.NotApplied(err)
			}
		case s.object != nil && s.object.Deleted != "" && len(next) > 0:
			if fresh { // Safety: an entry would vanish with the object.
				return nil, fmt.Errorf("%w: the Lease %s is deleted, and a finalizer keeps it; remove that", driver.ErrUnavailable, m.name)
			}
		case s.object != nil && (len(next) == 0 || !next.equal(s.line) || m.inDoubtAt(s)):
			if written, err := l.replaceLine(ctx, m, s, next); !overtaken(err) {
				return written, err
			}
		case fresh:
			return s.line, nil
		}

		var err error
		if fresh {
			conflicts++
			err = wait.Sleep(ctx, backoff(time.Since(began), conflicts))
		}
		if err == nil {
			s, err = l.read(ctx, m.name)
		}
		if err != nil {
			return nil, driver.NotApplied(err)
		}
	}
}

func applyAll(edits []*edit, ln line) line {
	for _, e := range edits {
		var next line
		if next, e.refused = e.apply(ln); e.refused == nil {
			ln = next
		}
	}
	return ln
}

// backoff spreads out the sessions of a crowd, which would otherwise all try again for each one that succeeds.
func backoff(roundTrip time.Duration, conflicts int) time.Duration {
	return rand.N(min(roundTrip<<min(conflicts, 8), time.Second) + 1)
}

// createLine makes it empty, because nothing can turn a late create away.
func (l *lease) createLine(ctx context.Context, m *mirror, path string) (*snapshot, error) {
	empty := newObject(kindLine, m.name)
	empty.Annotations[pathKey], empty.Annotations[entriesKey] = path, "[]"
	before, _ := m.current()
	o, err := l.change(ctx, creating(empty))
	if err != nil {
		return nil, err
	}
	s := snapshotOf(o, o.Version)
	m.learn(s, before)
	return s, s.err
}

// replaceLine fails if the line is no longer as in s. If it succeeds, no earlier request can.
func (l *lease) replaceLine(ctx context.Context, m *mirror, s *snapshot, next line) (line, error) {
	version, written := s.object.Version, snapshotOf(nil, s.asOf)
	var err error
	if len(next) == 0 {
		_, err = l.api.call(ctx, deleting(m.name, version))
	} else {
		change := annotating(version, map[string]string{entriesKey: string(encode(next)), writeKey: strconv.FormatUint(version, 10)})
		var o *object
		if o, err = l.change(ctx, patching(m.name, change)); err == nil {
			written = snapshotOf(o, o.Version)
		}
	}
	switch {
	case overtaken(err):
		return nil, err
	case err != nil:
		if driverr.InDoubt(err) {
			m.doubt(version)
		}
		return nil, fmt.Errorf("write the line: %w", err)
	}
	m.learn(written, s)
	return written.line, written.err
}
