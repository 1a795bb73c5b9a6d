package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/workers"
	"github.com/coord/coord/internal/names"
)

// A leader of client-go's has no entry. Those who ask who holds are shown one at the head of the line.

func isForeign(e driver.Entry) bool { return strings.HasPrefix(e.Name, names.ClientGoPrefix) }

// term names the holder of a Lease. It stays the same while that renews, and is empty if o is nil.
func (o *object) term() string {
	if o == nil {
		return ""
	}
	return names.ClientGoPrefix + strconv.Itoa(int(o.Spec.Transitions)) + "/" + o.holder()
}

// leaderEntry counts the leaders of a Lease for a token, since its version changes with each renewal.
func (o *object) leaderEntry() driver.EntryInfo {
	e := driver.Entry{Name: o.term(), Kind: driver.Lock, Token: uint64(max(o.Spec.Transitions, 0)) + 1, Data: []byte(o.holder())}
	return driver.EntryInfo{Entry: e, Since: o.Spec.Acquired.Time}
}

// leaseAt returns the name of the Lease that client-go would hold for a path, or nothing if there can be none.
func (l *lease) leaseAt(path string) string {
	name, _ := nativeName(l.namespace + path)
	return name
}

// withLeader puts the leader that a Lease names, if it counts, before a line's entries. The Lease may be nil.
func (l *lease) withLeader(o *object, entries []driver.EntryInfo) []driver.EntryInfo {
	// A contender with native locks waits out even a leader that looks dead, and does not hold until then.
	awaited := l.native && len(entries) > 0 && entries[0].Kind != driver.Read
	if !o.hasLeader() || l.api.lifeLeft(o) < 0 && !awaited {
		return entries
	}
	return append([]driver.EntryInfo{o.leaderEntry()}, entries...)
}

// readWithLeader reads a line and its path's Lease in one round trip.
func (l *lease) readWithLeader(ctx context.Context, path string) ([]driver.EntryInfo, error) {
	var native *object
	looked := workers.Beside(func() (err error) {
		if name := l.leaseAt(path); name != "" {
			native, err = l.api.find(ctx, getting(name))
		}
		return err
	})
	s, err := l.read(ctx, l.lineName(path))
	if err := cmp.Or(looked(), err); err != nil {
		return nil, err
	}
	return l.withLeader(native, s.line.infos()), nil
}

// watchLeader returns a signal for the leader of a Lease coming, going or dying. It passes on another signal too.
func (l *lease) watchLeader(ctx context.Context, name string, also driver.Signal) (driver.Signal, error) {
	base, changed, err := l.signalOf(ctx, name)
	if err != nil {
		return nil, err
	}
	signal := make(chan struct{})
	if !l.workers.Go(func() {
		defer close(signal)
		l.awaitLeaderChange(ctx, name, base.object, changed, also)
	}) {
		return nil, driver.ErrLeaseGone
	}
	return signal, nil
}

// awaitLeaderChange lets renewals pass. It also returns with stop, and if the Lease's watch ends.
func (l *lease) awaitLeaderChange(ctx context.Context, name string, known *object, changed, stop driver.Signal) {
	m, w, done := l.follow(name)
	defer done()
	for {
		var death <-chan time.Time
		left := l.api.lifeLeft(known)
		if known.hasLeader() && left > -time.Second {
			death = time.After(left + time.Second) // The server's time is known to a second.
		}
		select {
		case <-changed:
		case <-death:
			return
		case <-w.ended:
			return
		case <-stop:
			return
		case <-ctx.Done():
			return
		}
		var s *snapshot
		s, changed = m.current()
		// If nothing has changed, the watch had a gap. A leader that was taken for dead may be back.
		if s.object.version() == known.version() || s.object.term() != known.term() || known.hasLeader() && l.api.lifeLeft(known) < 0 {
			return
		}
		known = s.object
	}
}

// awaitForeignLeave returns when a leader that was shown at a path no longer would be.
func (l *lease) awaitForeignLeave(ctx context.Context, path string, e driver.Entry) error {
	for {
		round, cancel := context.WithCancel(ctx)
		changed, err := l.WatchLine(round, path)
		var entries []driver.EntryInfo
		if err == nil {
			entries, err = l.readWithLeader(round, path)
		}
		if err != nil || len(entries) == 0 || entries[0].Name != e.Name {
			cancel()
			return err
		}
		<-changed // It ends with ctx too.
		cancel()
	}
}

// refuseToEvict is the answer for a leader of client-go's, which would go on leading beside the next.
func (l *lease) refuseToEvict(path string, e driver.Entry) error {
	return fmt.Errorf("%w: %.100q holds the Lease %s as a leader of client-go's, and would go on leading if that were taken away; stop its process instead",
		driver.ErrRefused, e.Data, l.leaseAt(path))
}
