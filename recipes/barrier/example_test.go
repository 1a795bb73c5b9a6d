package barrier_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/barrier"
)

func Example() {
	ctx := context.Background()
	session, err := coord.Open(ctx, "mem://barrier-example")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	migration, err := barrier.New(session, "/migration")
	if err != nil {
		log.Fatal(err)
	}
	if err := migration.Set(ctx); err != nil {
		log.Fatal(err)
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := migration.Wait(ctx); err != nil {
			log.Fatal(err)
		}
		fmt.Println("serving")
	})

	fmt.Println("migrating")
	if err := migration.Remove(ctx); err != nil {
		log.Fatal(err)
	}
	wg.Wait()
	// Output:
	// migrating
	// serving
}

func ExampleDouble() {
	ctx := context.Background()
	session, err := coord.Open(ctx, "mem://double-barrier-example")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	phase, err := barrier.NewDouble(session, "/phase", 2)
	if err != nil {
		log.Fatal(err)
	}
	var wg sync.WaitGroup
	for range 2 {
		wg.Go(func() {
			member, err := phase.Enter(ctx)
			if err != nil {
				log.Fatal(err)
			}
			fmt.Println("working") // under member.Context()
			if err := member.Leave(ctx); err != nil {
				log.Fatal(err)
			}
			fmt.Println("all have finished")
		})
	}
	wg.Wait()
	// Output:
	// working
	// working
	// all have finished
	// all have finished
}
