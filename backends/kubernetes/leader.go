package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/coord/coord/driver"
)

// A leader of client-go's holds the Lease NAME, and is in no line. An entry at "/NAME" that
// will not take that Lease could hold beside it, so its join and its hand-off look at the Lease too.

// unsharedLease returns the name of that Lease, or nothing if there can be none or the entry will take it.
func (l *lease) unsharedLease(path string, kind driver.Kind) string {
	if l.native && kind != driver.Read {
		return ""
	}
	name, _ := nativeName(l.namespace + path)
	return name
}

// waiterKind is the kind of a lease's waiters, given those of its entries that a wait covers.
// A refusal ends them all, so they count as readers only if that is sure.
func waiterKind(own []driver.Entry) driver.Kind {
	if len(own) == 0 || slices.ContainsFunc(own, func(e driver.Entry) bool { return e.Kind != driver.Read }) {
		return driver.Write
	}
	return driver.Read
}

// lookForLeader starts checkNoLeader, so that it costs no round trip. The caller calls result, which waits for it.
func (l *lease) lookForLeader(ctx context.Context, name string) (result func() error) {
	if name == "" {
		return func() error { return nil }
	}
	found := make(chan error, 1)
	go func() { found <- l.checkNoLeader(ctx, name) }()
	return func() error { return <-found }
}

// watchForLeader is lookForLeader for the end of a wait. Its result makes no request while a
// watch shows no leader. The caller calls done once.
func (l *lease) watchForLeader(ctx context.Context, name string) (result func() error, done func()) {
	if name == "" {
		return func() error { return nil }, func() {}
	}
	m, w, done := l.follow(name)
	return func() error {
		select {
		case <-w.ended:
		default:
			if s, _ := m.current(); !s.object.hasLeader() {
				return nil
			}
		}
		return l.checkNoLeader(ctx, name)
	}, done
}

func (o *object) hasLeader() bool {
	return o.holder() != "" && !strings.HasPrefix(o.holder(), holderPrefix)
}

func (l *lease) checkNoLeader(ctx context.Context, name string) error {
	answer, err := l.api.call(ctx, getting(name))
	if errors.Is(err, errAbsent) {
		return nil
	} else if err != nil {
		return err
	}
	o, err := parseObject(answer, name)
	if err != nil || !o.hasLeader() {
		return driver.NotApplied(err)
	}
	// A leader that has died stays in the Lease. The API server's clock tells, since the leader's and ours may be wrong.
	const slack = 2 * time.Second // Both times are in whole seconds.
	if l.api.serverTime().Sub(lastWrite(answer, o)) > time.Duration(o.Spec.Seconds)*time.Second+slack {
		return nil
	}
	way := "add native_locks=true to the URL to share the lock with it, or use another path"
	if l.native {
		way = "readers cannot share a lock with it, so take the write lock"
	}
	return fmt.Errorf("%w: %.100q holds the Lease %s, as a leader of client-go's does; %s", driver.ErrRefused, o.holder(), name, way)
}

// lastWrite returns when the API server says that an object was last changed, or else when its holder does.
func lastWrite(text []byte, o *object) time.Time {
	var stamps struct {
		Metadata struct{ ManagedFields []struct{ Time time.Time } }
	}
	_ = json.Unmarshal(text, &stamps) // It then has none.
	var last time.Time
	for _, managed := range stamps.Metadata.ManagedFields {
		if managed.Time.After(last) {
			last = managed.Time
		}
	}
	return cmp.Or(last, o.Spec.Renewed.Time)
}

// serverTime returns the time of the server's last answer, or our own if that had none.
func (c *client) serverTime() time.Time {
	if date := c.date.Load(); date != nil {
		if t, err := http.ParseTime(*date); err == nil {
			return t
		}
	}
	return time.Now()
}
