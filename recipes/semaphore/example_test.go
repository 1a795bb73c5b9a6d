package semaphore_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/semaphore"
)

func Example() {
	ctx := context.Background()
	session, err := coord.Open(ctx, "mem://semaphore-example")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	uploads, err := semaphore.New(session, "/uploads", 3)
	if err != nil {
		log.Fatal(err)
	}
	hold, err := uploads.Acquire(ctx, 2)
	if err != nil {
		log.Fatal(err)
	}
	defer hold.Release()

	_, err = uploads.TryAcquire(ctx, 2)
	fmt.Println("two more are too many:", errors.Is(err, coord.ErrLocked))
	holders, err := uploads.Holders(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("permits taken:", len(holders))
	// Output:
	// two more are too many: true
	// permits taken: 2
}

func ExampleSemaphore_Do() {
	ctx := context.Background()
	session, err := coord.Open(ctx, "mem://semaphore-do-example")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	uploads, err := semaphore.New(session, "/uploads", 3)
	if err != nil {
		log.Fatal(err)
	}
	err = uploads.Do(ctx, 2, func(ctx context.Context, _ coord.Hold) error {
		// ctx ends if either permit is lost.
		holders, err := uploads.Holders(ctx)
		fmt.Println("permits taken:", len(holders))
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// permits taken: 2
}
