package zookeeper

import (
	"context"
	"errors"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// The server reaps only 10,000 containers a minute, so an entry takes its containers along. It
// does so in one transaction: while the entry is there, no other node can have taken their place.

// mayRemoveContainers is true of locks alone. Curator's locks try again if their path vanishes
// while they join, and its semaphore and its latch do not.
func mayRemoveContainers(kind driver.Kind) bool {
	return kind == driver.Lock || kind == driver.Read || kind == driver.Write
}

func (l *lease) Leave(ctx context.Context, path string, e driver.Entry) error {
	dir := l.full(path)
	if e.Name == "" {
		line, own, err := l.findJoined(ctx, dir, e.ID)
		if err != nil {
			return err
		}
		if own < 0 {
			return l.left(e.ID, driver.ErrNoEntry)
		}
		e = line[own]
	}
	containers, own := l.depart(e.ID)
	switch {
	case !own: // The server would delete another session's entry too.
		return driver.ErrNoEntry
	case isLatch(e):
		return l.left(e.ID, l.leaveLatch(ctx, dir, e.Name))
	}
	removed, err := l.deleteWithContainers(ctx, dir+"/"+e.Name, containers)
	if err == nil && removed < containers {
		l.forecast.kept(path)
	}
	return l.left(e.ID, err)
}

func isLatch(e driver.Entry) bool {
	c, _ := parseName(e.Name)
	return c.marker == markerOf(driver.Latch)
}

// appendRemoval adds the deletes of an entry and of the containers above it. They fail
// if a container has another child, such as a pin, or has been written.
func appendRemoval(edits []edit, entry string, containers int) []edit {
	edits = append(edits, edit{op: opDelete, path: entry, version: -1})
	for level := range containers {
		edits = append(edits, edit{op: opDelete, path: ancestor(entry, level+1), version: 0})
	}
	return edits
}

func (l *lease) deleteEntry(ctx context.Context, path string) error {
	_, err := l.deleteWithContainers(ctx, path, 0)
	return err
}

// deleteWithContainers takes along as many of the containers as it can, and returns their number. It
// sends a write for each number in one trip, so that a waiter is not held up by a second trip.
func (l *lease) deleteWithContainers(ctx context.Context, entry string, containers int) (int, error) {
	edits, t := appendRemoval(make([]edit, 0, containers+1), entry, containers), &trip{frames: make([]byte, 0, 512)}
	for n := containers; n >= 0; n-- {
		t.write(edits[:n+1])
	}
	if err := l.send(ctx, t); err != nil {
		return 0, err
	}
	for n := containers; ; n-- {
		_, err := t.next(ctx).outcome(edits[:n+1])
		if err != nil && n > 0 && !driverr.InDoubt(err) {
			continue
		}
		if err == nil || errors.Is(err, driver.ErrNoNode) {
			l.budget.free(entry)
		}
		return n, l.end(ctx, t, err)
	}
}
