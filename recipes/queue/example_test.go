package queue_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/queue"
)

func Example() {
	ctx := context.Background()
	session, err := coord.Open(ctx, "mem://queue-example")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	jobs, err := queue.NewFIFO(session, "/jobs")
	if err != nil {
		log.Fatal(err)
	}
	for _, job := range []string{"resize", "publish"} {
		if err := jobs.Put(ctx, []byte(job)); err != nil {
			log.Fatal(err)
		}
	}

	for range 2 {
		item, err := jobs.Take(ctx)
		if errors.Is(err, queue.ErrMalformed) {
			log.Print(err)
			continue
		} else if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("handling %s\n", item.Data) // under item.Context()
		if err := item.Ack(ctx); err != nil {
			log.Print("the job may run again: ", err)
		}
	}
	// Output:
	// handling resize
	// handling publish
}
