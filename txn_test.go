package coord_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
)

func TestBadTransactionsNeedNoServer(t *testing.T) {
	t.Parallel()
	session, err := coord.Open(t.Context(), memory.NewURL())
	if err != nil {
		t.Fatal(err)
	}
	var fences []coord.Condition
	for i := range 5 {
		hold, err := session.Mutex(fmt.Sprint("/lock", i)).Lock(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		fences = append(fences, coord.IfHeld(hold))
	}
	_ = session.Close() // Whatever gets past the checks now fails with another error.

	for cause, build := range map[string]func(*coord.Txn){
		"has no steps": func(*coord.Txn) {},
		"step 12: coord: invalid argument: a transaction has at most 12 steps": func(txn *coord.Txn) {
			for range 100_000 {
				txn.Create("/n", nil, coord.Sequential)
			}
		},
		"comes to 262145 bytes": func(txn *coord.Txn) {
			txn.Set("/a", make([]byte, coord.MaxDataSize))
			txn.Create("/b", []byte{0})
		},
		`step 0 names "/a" too`: func(txn *coord.Txn) {
			txn.Check("/a")
			txn.Delete("/a/")
		},
		"fenced by 5 holds":           func(txn *coord.Txn) { txn.Check("/a", fences...) },
		"CreateParents":               func(txn *coord.Txn) { txn.Create("/a/b", nil, coord.CreateParents) },
		"cannot be written":           func(txn *coord.Txn) { txn.Create("/", nil) },
		"does not start with a slash": func(txn *coord.Txn) { txn.Set("a", nil) },
		"the hold is nil":             func(txn *coord.Txn) { txn.Delete("/a", coord.IfHeld(nil)) },
	} {
		var txn coord.Txn
		build(&txn)
		if _, err := session.Nodes().Transact(t.Context(), txn); !errors.Is(err, coord.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want ErrInvalid with %q", err, cause)
		}
	}

	var txn coord.Txn
	for i := range 12 {
		txn.Check(fmt.Sprint("/n", i), fences[0]) // One hold counts once.
	}
	if _, err := session.Nodes().Transact(t.Context(), txn); err == nil || errors.Is(err, coord.ErrInvalid) {
		t.Errorf("a legal transaction on a closed session gives %v", err)
	}
	if _, err := session.Nodes().Transact(t.Context(), txn, coord.IfVersion(0)); !errors.Is(err, coord.ErrInvalid) {
		t.Errorf("a version for the whole transaction gives %v", err)
	}
}
