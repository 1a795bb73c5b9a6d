package coord

import (
	"context"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/rules"
)

// A LockInfo is the line of a lock or an election, as [Session.Locks] has found it.
//
// A semaphore has two: its permits are at its path plus "/leases", and those who
// wait for some are at its path plus "/locks".
type LockInfo struct {
	Path string
	// Entries are the holders and then the waiters, in order. There is at least one.
	Entries []EntryInfo
}

// An EntryInfo is a holder or a waiter in a [LockInfo].
//
// A semaphore's size is not stored, so Holding is true for each of its permits.
// Those past the size, which are the last in the line, are in fact still waiting.
//
// A read lock that was taken under a write lock has an entry of its own. That is
// not Holding until the writer's has gone, and its Token is higher than that of its
// hold, which keeps the writer's.
type EntryInfo struct {
	Participant
	// Kind is "lock", "latch", "read", "write" or, for a semaphore's permit, "lease".
	Kind string
	// Since is when it joined the line, to about a second, or zero if that is not
	// known. Each backend's page says whose clock that is.
	Since time.Time
	// Revoked is true once it has been asked to let go. If another kind of client
	// or an older release asked, its ID is lost, and empty here.
	Revoked bool
}

func (s session) Locks(ctx context.Context, prefix string) ([]LockInfo, error) {
	prefix, err := CleanPath(prefix)
	if err != nil {
		return nil, err
	}
	lines, err := s.core.Survey(ctx, prefix)
	if err != nil {
		return nil, failed("list locks", prefix, err)
	}
	locks := make([]LockInfo, len(lines))
	for i, line := range lines {
		locks[i] = lockInfoOf(line)
	}
	return locks, nil
}

func lockInfoOf(line driver.LineInfo) LockInfo {
	entries := make([]driver.Entry, len(line.Entries))
	for i, e := range line.Entries {
		entries[i] = e.Entry
	}
	holders := rules.Holders(entries)
	lock := LockInfo{Path: line.Path, Entries: make([]EntryInfo, len(entries))}
	for i, e := range line.Entries {
		id, revoked := e.Data, string(e.Data) == core.RevokeMessage
		if revoked {
			id = e.Original
		}
		lock.Entries[i] = EntryInfo{
			Participant: Participant{ID: string(id), Token: e.Token, Holding: i < holders || e.Kind == driver.Permit},
			Kind:        string(e.Kind),
			Since:       e.Since,
			Revoked:     revoked,
		}
	}
	return lock
}

func (s session) Evict(ctx context.Context, path string, token uint64) error {
	claim := core.Claim{Path: path}
	if err := claim.Check(); err != nil {
		return err
	}
	return failed("evict", claim.Path, s.core.Evict(ctx, claim.Path, token))
}
