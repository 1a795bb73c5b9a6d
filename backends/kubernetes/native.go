package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/workers"
)

// holderPrefix and an entry's name make the identity under which it holds a native Lease.
const holderPrefix = "coord:"

var nameSyntax = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)

// errUnfitPath is a refusal that cannot pass, so a latch does not ride it out.
var errUnfitPath = fmt.Errorf("%w: %w", driver.ErrRefused, errors.ErrUnsupported)

// nativeName returns the name of a path's Lease. That is empty for the core's own lines.
func nativeName(path string) (string, error) {
	name := strings.TrimPrefix(path, "/")
	reserved := func(k kind) bool { return strings.HasPrefix(name, k.prefix()) }
	switch {
	case strings.HasPrefix(path, "/_coord/"):
		return "", nil
	case len(name) > 253 || !nameSyntax.MatchString(name):
		return "", fmt.Errorf("%w: with native locks a path must be a slash and the name of a Lease, which has up to 253 lower-case letters, "+
			"digits, and inner dashes and dots; use another session for other paths", errUnfitPath)
	case reserved(kindSession) || reserved(kindLine) || reserved(kindSignpost) || name == markerName:
		return "", fmt.Errorf("%w: with native locks a path must not be named like coord's own Lease objects", errUnfitPath)
	}
	return name, nil
}

// A nativeLease also holds the Lease that client-go's election would.
type nativeLease struct {
	*lease

	claimsMu sync.Mutex
	claims   map[string]claim // by entry name
}

// A claim is a native Lease that an entry holds, or may.
type claim struct{ lease, line, entry string }

func (c claim) holder() string { return holderPrefix + c.entry }

func (n *nativeLease) allClaims() []claim {
	n.claimsMu.Lock()
	defer n.claimsMu.Unlock()
	return slices.Collect(maps.Values(n.claims))
}

func (n *nativeLease) LockNative(ctx context.Context, path string, e driver.Entry, wait bool) (bool, error) {
	name, err := nativeName(path)
	if name == "" {
		return err == nil, err
	}
	c := claim{name, n.lineName(path), e.Name}
	for {
		s, err := n.read(ctx, c.lease)
		if err != nil {
			return false, err
		}
		queue, err := n.read(ctx, c.line) // After the Lease, so that it has any entry that holds that.
		if err != nil {
			return false, err
		}
		holder := s.object.holder()
		rival, isEntry := strings.CutPrefix(holder, holderPrefix)
		switch left := n.seen.note(name, s.object).left(); {
		case !queue.line.has(c.entry):
			return false, driver.ErrNoEntry
		case holder == c.holder():
			return true, nil
		case holder == "" || left <= 0 || isEntry && !queue.line.has(rival):
			if err := n.take(ctx, c, s.object); !overtaken(err) {
				return err == nil, err
			}
		case !wait:
			return false, nil
		default:
			if err := n.awaitChange(ctx, s.object, left); err != nil {
				return false, err
			}
		}
	}
}

// take fails if the Lease is no longer as it was read.
func (n *nativeLease) take(ctx context.Context, c claim, read *object) error {
	// Safety: the claim comes first, so a renewal that lacks it began before this write.
	n.claimsMu.Lock()
	n.claims[c.entry] = c
	n.claimsMu.Unlock()

	// client-go sees renewTime in whole seconds, and so can miss a second's renewals.
	o := object{Spec: spec{Holder: new(c.holder()), Seconds: seconds(n.timeout) + 1, Acquired: now(), Renewed: now()}}
	o.Name = c.lease
	r := creating(o)
	if read != nil {
		o.Version, o.Spec.Transitions = read.Version, read.Spec.Transitions+1
		r = patching(c.lease, o)
	}
	_, err := n.api.object(ctx, r)
	return err
}

// awaitChange returns when an object is no longer as it was read, or after a limit.
func (n *nativeLease) awaitChange(ctx context.Context, read *object, limit time.Duration) error {
	waiting, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := n.await(waiting, read.Name, read.Version, func(s *snapshot) bool { return s.object.version() != read.Version })
	if waiting.Err() != nil {
		return ctx.Err()
	}
	return err
}

func (n *nativeLease) AwaitNativeLoss(ctx context.Context, path string, e driver.Entry) error {
	name, _ := nativeName(path)
	if name == "" {
		<-ctx.Done()
		return ctx.Err()
	}
	lost := func(s *snapshot) bool { return s.object.holder() != holderPrefix+e.Name }
	s, err := n.read(ctx, name)
	if err != nil || lost(s) {
		return err
	}
	return n.await(ctx, name, s.asOf, lost)
}

// AwaitOverdue also waits out a holder of client-go's that looks dead.
func (n *nativeLease) AwaitOverdue(ctx context.Context, path string) (bool, error) {
	waited, err := n.lease.AwaitOverdue(ctx, path)
	name, _ := nativeName(path)
	if err != nil || name == "" {
		return waited, err
	}
	s, err := n.read(ctx, name)
	if err != nil || !s.object.hasLeader() {
		return waited, err
	}
	if seen := n.seen.note(name, s.object); seen.overdue() {
		return true, n.awaitChange(ctx, s.object, seen.left())
	}
	return waited, nil
}

// Renew covers the native Leases too, since client-go knows nothing of the session.
func (n *nativeLease) Renew(ctx context.Context) (time.Time, error) {
	since, err := n.lease.Renew(ctx)
	if err != nil {
		return since, err
	}
	return since, workers.Each(n.allClaims(), parallelCalls, func(_ int, c claim) error {
		if n.evicted(ctx, c) {
			return n.release(ctx, c, request.asRenewal)
		}
		return n.amend(ctx, c, spec{Renewed: now()}, request.asRenewal)
	})
}

// evicted reports whether a claim's entry has surely gone. A holder watches its line, so that seldom needs a read.
func (n *nativeLease) evicted(ctx context.Context, c claim) bool {
	m, done := n.mirrors.use(c.line)
	defer done()
	if s, _ := m.current(); s.line.has(c.entry) {
		return false
	}
	s, err := n.readBy(ctx, getting(c.line).asRenewal())
	return err == nil && !s.line.has(c.entry)
}

// An urgency marks a request as vital, or leaves it ordinary.
type urgency func(request) request

func ordinary(r request) request { return r }

// amend changes a native Lease if the entry holds it. If not, its read tells the holder, whose watch may lag.
func (n *nativeLease) amend(ctx context.Context, c claim, change spec, as urgency) error {
	for {
		s, err := n.readBy(ctx, as(getting(c.lease)))
		if err != nil || s.object.holder() != c.holder() {
			return err
		}
		_, err = n.api.object(ctx, as(patching(c.lease, object{metadata: metadata{Version: s.object.Version}, Spec: change})))
		if !overtaken(err) {
			return err
		}
	}
}

// release leaves the Lease as client-go does. A take that arrives after it is never renewed, and so runs out.
func (n *nativeLease) release(ctx context.Context, c claim, as urgency) error {
	if err := n.amend(ctx, c, spec{Holder: new(""), Seconds: 1, Acquired: now(), Renewed: now()}, as); err != nil {
		return err
	}
	n.claimsMu.Lock()
	defer n.claimsMu.Unlock()
	delete(n.claims, c.entry)
	return nil
}

func (n *nativeLease) Leave(ctx context.Context, path string, e driver.Entry) error {
	n.claimsMu.Lock()
	c, claimed := n.claims[e.Name]
	n.claimsMu.Unlock()
	if claimed {
		if err := n.release(ctx, c, ordinary); err != nil {
			return err
		}
	}
	return n.lease.Leave(ctx, path, e)
}

func (n *nativeLease) Close(ctx context.Context) error {
	n.end()
	err := workers.Each(n.allClaims(), parallelCalls, func(_ int, c claim) error { return n.release(ctx, c, request.asVital) })
	return cmp.Or(err, n.lease.Close(ctx))
}
