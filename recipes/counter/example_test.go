package counter_test

import (
	"context"
	"fmt"
	"log"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/counter"
)

func Example() {
	ctx := context.Background()
	session, err := coord.Open(ctx, "mem://counter-example")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	invoices, err := counter.New[int64](session, "/invoices/last")
	if err != nil {
		log.Fatal(err)
	}
	if err := invoices.Set(ctx, 1000); err != nil {
		log.Fatal(err)
	}
	number, err := invoices.Add(ctx, 1)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("invoice", number)
	// Output:
	// invoice 1001
}

func ExampleCounter_Watch() {
	ctx := context.Background()
	session, err := coord.Open(ctx, "mem://counter-watch-example")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	workers, err := counter.New[int32](session, "/workers")
	if err != nil {
		log.Fatal(err)
	}
	if err := workers.Set(ctx, 4); err != nil {
		log.Fatal(err)
	}
	for n, err := range workers.Watch(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("run", n, "workers")
		if n == 0 {
			break
		}
		if err := workers.Set(ctx, 0); err != nil { // as another process might
			log.Fatal(err)
		}
	}
	// Output:
	// run 4 workers
	// run 0 workers
}
