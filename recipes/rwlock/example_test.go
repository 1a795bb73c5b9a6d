package rwlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/rwlock"
)

func Example() {
	ctx := context.Background()
	session, err := coord.Open(ctx, "mem://rwlock-example")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	lock, err := rwlock.New(session, "/prices")
	if err != nil {
		log.Fatal(err)
	}
	write, err := lock.Writer().Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer write.Release()

	// Downgrade: read under the write hold's context, then stop writing.
	read, err := lock.Reader().Lock(write.Context())
	if err != nil {
		log.Fatal(err)
	}
	defer read.Release()
	write.Release()

	err = lock.Reader().Do(ctx, func(context.Context, coord.Hold) error {
		fmt.Println("another reader gets in")
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	_, err = lock.Writer().TryLock(ctx)
	fmt.Println("a writer is kept out:", errors.Is(err, coord.ErrLocked))
	// Output:
	// another reader gets in
	// a writer is kept out: true
}
