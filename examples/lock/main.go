// Lock is the smallest complete program that takes a lock.
//
//	go run ./examples/lock mem://demo
//	go run ./examples/lock zk://localhost:2181/demo
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/all"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: lock URL")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string) error {
	session, err := coord.Open(ctx, url) // zk://..., etcd://..., consul://..., postgres://..., kubernetes://... or mem://...
	if err != nil {
		return err
	}
	defer session.Close()

	return session.Mutex("/billing").Do(ctx, func(ctx context.Context, hold coord.Hold) error {
		// If the lock is lost, ctx ends before anyone else can take it.
		return bill(ctx, hold.Token())
	})
}

func bill(ctx context.Context, token uint64) error {
	fmt.Println("billing under the lock, with token", token)
	return ctx.Err()
}
