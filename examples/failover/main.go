// Failover elects a leader, removes it, and shows its successor taking over
// with a higher fencing token.
//
//	go run ./examples/failover                        # in memory: the leader's session expires
//	go run ./examples/failover etcd://localhost:2379  # on a server: the leader resigns
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/all"
	"github.com/coord/coord/backends/memory"
)

const path = "/examples/failover"

func main() {
	log.SetFlags(0)
	if len(os.Args) > 2 {
		log.Fatal("usage: failover [URL]")
	}
	url, depose := memory.NewURL(), expire
	if len(os.Args) == 2 {
		url, depose = os.Args[1], resign
	}
	if err := failover(os.Stdout, url, depose); err != nil {
		log.Fatal(err)
	}
}

// expire takes a leader's session away, as a server does when a client falls silent.
func expire(s coord.Session, _ coord.Hold) error {
	memory.Expire(s)
	return nil
}

func resign(_ coord.Session, term coord.Hold) error { return term.Release() }

func failover(out io.Writer, url string, depose func(coord.Session, coord.Hold) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	// Each session stands for a process.
	a, err := coord.Open(ctx, url)
	if err != nil {
		return err
	}
	defer a.Close()
	b, err := coord.Open(ctx, url)
	if err != nil {
		return err
	}
	defer b.Close()

	first, err := a.Election(path).Campaign(ctx, "a")
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "a leads with token", first.Token())

	standby, err := coord.NewLeaderLatch(b, path, coord.LatchConfig{ID: "b"})
	if err != nil {
		return err
	}
	defer standby.Close()
	leader, err := b.Election(path).Leader(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "b stands by, and sees that the leader is", leader.ID)

	if err := depose(a, first); err != nil {
		return err
	}
	<-first.Context().Done()
	fmt.Fprintln(out, "a stops leading:", context.Cause(first.Context()))

	second, err := standby.Await(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "b leads with token", second.Token())
	return nil
}
