package consul

import (
	"context"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

// Whoever replaces an entry's data keeps the original in a key that the entry's session
// has locked, with the entry's token as its flags:
//
//	<namespace>/_coord/originals/<session>.<seat>
//
// It is deleted when the entry has left. The first release does not do that, but its
// seats are used again.
func (c *conn) allOriginals() string { return c.key("/" + names.Reserved + "/originals/") }

// originalKey reports false for another client's entry.
func (c *conn) originalKey(name string) (string, bool) {
	session, seat, ok := parseSeat(name)
	return c.allOriginals() + session + "." + seat, ok
}

func rewritten(entry *api.KVPair) bool { return entry.ModifyIndex != entry.CreateIndex }

// keepOriginal comes before an entry's data is replaced. If the server says no, the
// original is not kept.
func (l *lease) keepOriginal(ctx context.Context, entry *api.KVPair) error {
	_, name := kvtree.SplitKey(entry.Key)
	key, ok := l.originalKey(name)
	if !ok || rewritten(entry) || len(entry.Value) == 0 {
		return nil
	}
	_, err := l.txn(ctx, unchanged(entry.Key, entry.ModifyIndex),
		op{Verb: api.KVLock, Key: key, Value: entry.Value, Flags: entry.CreateIndex, Session: entry.Session})
	if driverr.Answered(err) || driverr.Is(err, driver.ErrLeaseGone) { // That is the entry's lease, and not ours.
		return nil
	}
	return driver.NotApplied(err)
}

// dropOriginal follows an entry's removal. If it fails, the key goes with its session.
func (l *lease) dropOriginal(ctx context.Context, e driver.Entry) {
	key, ok := l.originalKey(e.Name)
	if !ok {
		return
	}
	if pair, _ := l.get(ctx, key); pair != nil && pair.Flags == e.Token {
		_, _ = l.txn(ctx, unchanged(key, pair.ModifyIndex), op{Verb: api.KVDelete, Key: key})
	}
}
