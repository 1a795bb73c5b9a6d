package revoke_test

import (
	"context"
	"fmt"
	"log"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/revoke"
)

func Example() {
	ctx := context.Background()
	session, err := coord.Open(ctx, "mem://revoke-example")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	hold, err := session.Mutex("/reindex").Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		if revoke.Await(ctx, hold) == nil {
			fmt.Println("asked to let go")
			hold.Release() // once the work is at a safe point
		}
	}()

	if _, err := revoke.Request(ctx, session, "/reindex"); err != nil {
		log.Fatal(err)
	}
	urgent, err := session.Mutex("/reindex").Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer urgent.Release()
	fmt.Println("the urgent job has the lock")
	// Output:
	// asked to let go
	// the urgent job has the lock
}
