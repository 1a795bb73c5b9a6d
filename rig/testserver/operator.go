package testserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

// ErrNoEntry reports that no entry of the path has the token.
var ErrNoEntry = errors.New("no entry has that token")

// An Entry is a place in a lock's line, as the server stores it: a key directly
// under the line that a session owns.
type Entry struct {
	// Key is the full path or key.
	Key string
	// Token is ZooKeeper's czxid, etcd's create revision, Consul's CreateIndex, or
	// what the driver has stored as such.
	Token uint64
	// Session is the owner: a session or lease id in hex, or else as the server spells it.
	Session string
	// Data is the raw value.
	Data []byte
}

// Entries lists the entries of a lock path in order of token. Like the other
// operator actions it uses a stock client for the one call, on the members
// that run and are not cut off.
func (s *Server) Entries(ctx context.Context, namespace, path string) ([]Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	entries, err := s.product.entries(ctx, s, rooted(namespace), path)
	if err != nil {
		return nil, fmt.Errorf("listing %s on %s: %w", path, s.kind, err)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Token, b.Token) })
	return entries, nil
}

// DeleteEntry deletes the entry that has the token, and leaves its session alive.
func (s *Server) DeleteEntry(ctx context.Context, namespace, path string, token uint64) error {
	return s.actOnEntry(ctx, namespace, path, token, s.product.deleteEntry)
}

// ExpireSession ends the session that owns the entry with the token. When it
// returns, the server has removed all that the session owned.
func (s *Server) ExpireSession(ctx context.Context, namespace, path string, token uint64) error {
	return s.actOnEntry(ctx, namespace, path, token, s.product.expireSession)
}

func (s *Server) actOnEntry(ctx context.Context, namespace, path string, token uint64, act func(context.Context, *Server, Entry) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	entries, err := s.Entries(ctx, namespace, path)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Token == token })
	if i < 0 {
		return fmt.Errorf("token %d among %d entries of %s: %w", token, len(entries), path, ErrNoEntry)
	}
	return act(ctx, s, entries[i])
}

// operatorAddrs returns the addresses that a new stock client should use.
func (s *Server) operatorAddrs() []string {
	if members := s.connected(); len(members) > 0 {
		return addrsOf(members)
	}
	return s.Addrs()
}
