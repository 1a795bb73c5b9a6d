package group_test

import (
	"context"
	"fmt"
	"log"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/group"
)

func Example() {
	ctx := context.Background()
	session, err := coord.Open(ctx, "mem://group-example")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	servers, err := group.New(session, "/servers")
	if err != nil {
		log.Fatal(err)
	}
	member, err := servers.Join(ctx, "api-1", []byte("192.0.2.1:443"))
	if err != nil {
		log.Fatal(err)
	}
	defer member.Close()

	members, err := servers.Members(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for id, address := range members {
		fmt.Printf("%s is at %s\n", id, address)
	}
	// Output:
	// api-1 is at 192.0.2.1:443
}
