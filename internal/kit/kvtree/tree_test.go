package kvtree_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
)

// A store lets a test act between the calls that one operation makes.
type store struct {
	kvtree.Store
	records  map[string]kvtree.Record
	revision uint64
	// before runs ahead of each call. An error fails the call.
	before func(commit *kvtree.Txn) error
}

// newStore returns a store with keys that another client wrote.
func newStore(keys ...string) *store {
	s := &store{records: map[string]kvtree.Record{}, before: func(*kvtree.Txn) error { return nil }}
	for _, key := range keys {
		s.put(kvtree.Put{Old: kvtree.Record{Key: key}, Data: []byte("old")})
	}
	return s
}

func (s *store) put(p kvtree.Put) {
	s.revision++
	node := driver.Node{Data: p.Data, Version: p.Version(), Ephemeral: p.Ephemeral || p.Old.Ephemeral}
	s.records[p.Old.Key] = kvtree.Record{Node: node, Key: p.Old.Key, Modified: s.revision}
}

func (s *store) Read(_ context.Context, keys ...string) ([]kvtree.Record, error) {
	err := s.before(nil)
	records := make([]kvtree.Record, len(keys))
	for i, key := range keys {
		records[i] = s.records[key]
		records[i].Key = key
	}
	return records, err
}

func (s *store) Below(_ context.Context, dir string) (below []string, _ error) {
	err := s.before(nil)
	for key := range s.records {
		if rest, ok := strings.CutPrefix(key, dir); ok {
			below = append(below, rest)
		}
	}
	return below, err
}

func (s *store) Commit(_ context.Context, txn kvtree.Txn) error {
	if err := s.before(&txn); err != nil {
		return err
	}
	if slices.ContainsFunc(txn.Unchanged, func(r kvtree.Record) bool { return s.records[r.Key].Modified != r.Modified }) {
		return kvtree.ErrConflict
	}
	for _, p := range txn.Puts {
		s.put(p)
	}
	for _, key := range txn.Deletes {
		delete(s.records, key)
	}
	return nil
}

// An operation returns its outcome as text.
type operation func(*store) string

func outcome[T any](result T, err error) string {
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(result)
}

func get(path string) operation {
	return func(s *store) string { return outcome(kvtree.New(s).Get(context.Background(), path)) }
}

func list(path string) operation {
	return func(s *store) string { return outcome(kvtree.New(s).Children(context.Background(), path)) }
}

func create(path string, req driver.CreateRequest) operation {
	return func(s *store) string { return outcome(kvtree.New(s).Create(context.Background(), path, req)) }
}

func set(path string, version int64) operation {
	return func(s *store) string {
		return outcome(kvtree.New(s).Set(context.Background(), path, []byte("set"), driver.Condition{Version: version}))
	}
}

func remove(path string, version int64) operation {
	return func(s *store) string {
		return outcome("deleted", kvtree.New(s).Delete(context.Background(), path, driver.Condition{Version: version}))
	}
}

// then makes one operation of several, all of which fit between two calls.
func then(ops ...operation) operation {
	return func(s *store) (all string) {
		for _, op := range ops {
			all += op(s) + ";"
		}
		return all
	}
}

var (
	plain = driver.CreateRequest{Data: []byte("new")}

	writes = map[string]operation{
		"create /a":            create("/a", plain),
		"create ephemeral /a":  create("/a", driver.CreateRequest{Ephemeral: true}),
		"create /a/b":          create("/a/b", plain),
		"create sequential":    create("/a/", driver.CreateRequest{Sequential: true}),
		"create /a/b/c":        create("/a/b/c", plain),
		"set /a":               set("/a", driver.AnyVersion),
		"set /a at version 0":  set("/a", 0),
		"set /a at version 1":  set("/a", 1),
		"delete /a":            remove("/a", driver.AnyVersion),
		"delete /a, version 0": remove("/a", 0),
		"delete /a/b":          remove("/a/b", driver.AnyVersion),
		"delete /a/b/c":        remove("/a/b/c", driver.AnyVersion),
	}

	// The later ones have keys with no parent key, and folders.
	beginnings = [][]string{{}, {"/a"}, {"/a", "/a/b"}, {"/a/b"}, {"/a/b/c"}, {"/a/"}, {"/a/", "/a/b/", "/a/b/c"}}

	// look shows all that a user can see, the next sequence number included.
	look = then(list("/"), get("/a"), list("/a"), get("/a/b"), list("/a/b"), get("/a/b/c"), writes["create sequential"])
)

func TestOperationsAreAtomic(t *testing.T) {
	outer := map[string]operation{"get /a": get("/a"), "list /a": list("/a")}
	maps.Copy(outer, writes)
	requireAtomic(t, outer, writes)
}

// requireAtomic runs one operation between each two calls of another. The outcomes
// and the tree must be those of running them in some order.
func requireAtomic(t *testing.T, outer, inner map[string]operation) {
	for _, keys := range beginnings {
		for aName, a := range outer {
			for bName, b := range inner {
				s := newStore(keys...)
				aFirst := [3]string{a(s), b(s), look(s)}
				s = newStore(keys...)
				bFirst := [3]string{1: b(s)}
				bFirst[0], bFirst[2] = a(s), look(s)

				for call := 2; ; call++ {
					got, reached := interleave(newStore(keys...), a, b, call)
					if !reached {
						break
					}
					if got != aFirst && got != bFirst {
						t.Errorf("from %v, %q before call %d of %q:\n got %q\nwant %q\n  or %q", keys, bName, call, aName, got, aFirst, bFirst)
					}
				}
			}
		}
	}
}

func interleave(s *store, a, b operation, call int) (got [3]string, reached bool) {
	s.before = func(*kvtree.Txn) error {
		if call--; call == 0 {
			got[1] = b(s)
		}
		return nil
	}
	first := a(s)
	reached, call = call <= 0, -1
	return [3]string{first, got[1], look(s)}, reached
}

var errNoReply = errors.New("no reply")

func TestOnlyACommitLeavesTheOutcomeInDoubt(t *testing.T) {
	for _, name := range []string{"create /a/b", "set /a", "delete /a"} {
		s := newStore("/a")
		s.before = func(*kvtree.Txn) error { return errNoReply }
		if got := writes[name](s); !strings.HasPrefix(got, driver.ErrUnavailable.Error()) {
			t.Errorf("%s, whose read fails: %s", name, got)
		}
	}
}

// The commit that gets no answer is delivered once the path has been used again.
func TestALateCommitDoesNothing(t *testing.T) {
	for name, meanwhile := range map[string]operation{
		"create /a/b": then(writes["create /a/b"], writes["delete /a/b"]),
		"set /a":      then(writes["delete /a"], writes["create /a"]),
		"delete /a":   then(writes["delete /a"], writes["create /a"]),
	} {
		s := newStore("/a")
		deliver := s.before
		var late []kvtree.Txn
		s.before = func(commit *kvtree.Txn) error {
			if commit == nil {
				return nil
			}
			late = append(late, *commit)
			return errNoReply
		}
		if got := writes[name](s); got != errNoReply.Error() || len(late) != 1 {
			t.Fatalf("%s: %s, after %d commits", name, got, len(late))
		}
		s.before = deliver
		meanwhile(s)
		if err := s.Commit(t.Context(), late[0]); !errors.Is(err, kvtree.ErrConflict) {
			t.Errorf("%s: the late commit gave %v", name, err)
		}
	}
}

func TestASequentialCreateSkipsNamesThatAreTaken(t *testing.T) {
	s := newStore("/a/0000000000", "/a/0000000001", "/a/0000000003")
	next := writes["create sequential"]
	if got, want := then(next, next, get("/a/0000000003"))(s), "/a/0000000002;/a/0000000004;"+get("/a/0000000000")(s)+";"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
