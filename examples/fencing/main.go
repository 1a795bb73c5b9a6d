// Fencing shows a resource refusing a holder that has lost its lock and does
// not know it yet, as happens after a long pause of its process.
//
//	go run ./examples/fencing
package main

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
)

// A ledger stands for the guarded resource, such as a database.
type ledger struct {
	mu      sync.Mutex
	highest uint64
	lines   []string
}

// add checks the token and writes in one atomic step.
func (l *ledger) add(token uint64, line string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if token < l.highest {
		return fmt.Errorf("token %d is stale: the ledger has seen %d", token, l.highest)
	}
	l.highest = token
	l.lines = append(l.lines, line)
	return nil
}

func main() {
	ctx, url := context.Background(), memory.NewURL()
	var books ledger

	a, stale := lock(ctx, url)
	defer a.Close()
	fmt.Println("a writes:", books.add(stale.Token(), "a's first line"))

	// a pauses just before its next write, for so long that its session expires.
	memory.Expire(a)

	b, fresh := lock(ctx, url)
	defer b.Close()
	fmt.Println("b writes:", books.add(fresh.Token(), "b's line"))

	fmt.Println("a wakes and writes:", books.add(stale.Token(), "a's second line"))
	fmt.Printf("the ledger has %q\n", books.lines)
}

// lock takes the ledger's lock on a session of its own, as another process would.
func lock(ctx context.Context, url string) (coord.Session, coord.Hold) {
	session, err := coord.Open(ctx, url)
	if err != nil {
		log.Fatal(err)
	}
	hold, err := session.Mutex("/ledger").Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	return session, hold
}
