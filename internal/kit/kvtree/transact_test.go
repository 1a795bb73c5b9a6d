package kvtree_test

import (
	"context"
	"slices"
	"testing"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
)

func step(action driver.Action, path string) driver.Step {
	return driver.Step{Action: action, Path: path, Data: []byte("txn"), Version: driver.AnyVersion, Sequential: path[len(path)-1] == '/'}
}

// A limited store takes five operations for each step, which is what Consul has room for.
type limited struct {
	*store
	steps int
}

func (s limited) Commit(ctx context.Context, txn kvtree.Txn) error {
	if len(txn.Unchanged)+len(txn.Puts)+len(txn.Deletes) > 5*s.steps {
		panic("a transaction has too many operations")
	}
	return s.store.Commit(ctx, txn)
}

func transact(steps ...driver.Step) operation {
	return func(s *store) string {
		return outcome(kvtree.New(limited{s, len(steps)}).Transact(context.Background(), steps, nil))
	}
}

var transactions = map[string]operation{
	"create /a/b alone":        transact(step(driver.CreateNode, "/a/b")),
	"delete /a/b alone":        transact(step(driver.DeleteNode, "/a/b")),
	"create /a and /a/b":       transact(step(driver.CreateNode, "/a"), step(driver.CreateNode, "/a/b")),
	"delete /a/b and /a":       transact(step(driver.DeleteNode, "/a/b"), step(driver.DeleteNode, "/a")),
	"check /a/b and set /a":    transact(step(driver.CheckNode, "/a/b"), step(driver.SetNode, "/a")),
	"check /a and /a/b":        transact(step(driver.CheckNode, "/a"), step(driver.CheckNode, "/a/b")),
	"replace /a/b by two more": transact(step(driver.CreateNode, "/a/"), step(driver.DeleteNode, "/a/b"), step(driver.CreateNode, "/a/")),
	"fill /a and delete it":    transact(step(driver.CreateNode, "/a/"), step(driver.DeleteNode, "/a")),
}

func TestTransactionsAreAtomic(t *testing.T) {
	requireAtomic(t, transactions, writes)
	requireAtomic(t, transactions, transactions)
	requireAtomic(t, writes, transactions)
}

// Each call is a chance for a rival to take the next number.
func TestSequentialStepsShareTheirReads(t *testing.T) {
	calls := func(steps int) (n int) {
		s := newStore("/a")
		s.before = func(*kvtree.Txn) error { n++; return nil }
		if _, err := kvtree.New(s).Transact(t.Context(), slices.Repeat([]driver.Step{step(driver.CreateNode, "/a/")}, steps), nil); err != nil {
			t.Fatal(err)
		}
		return n
	}
	if one, twelve := calls(1), calls(12); twelve != one {
		t.Errorf("twelve steps take %d calls, and one takes %d", twelve, one)
	}
}
