package cache_test

import (
	"context"
	"fmt"
	"log"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/cache"
)

func Example() {
	ctx := context.Background()
	session, err := coord.Open(ctx, "mem://cache-example")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	nodes := session.Nodes()
	if _, err := nodes.Create(ctx, "/config/mode", []byte("fast"), coord.CreateParents); err != nil {
		log.Fatal(err)
	}
	config, err := cache.Open(ctx, session, "/config")
	if err != nil {
		log.Fatal(err)
	}
	defer config.Close()

	mode, err := config.Get("/config/mode") // from memory
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("the mode is %s\n", mode.Data)

	for event, err := range config.Events(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%v %q\n", event.Kind, event.Path)
		if event.Kind == cache.Deleted {
			break
		}
		if event.Kind == cache.Initialized {
			if err := nodes.Delete(ctx, "/config/mode"); err != nil { // as another process might
				log.Fatal(err)
			}
		}
	}
	// Output:
	// the mode is fast
	// created "/config"
	// created "/config/mode"
	// initialized ""
	// deleted "/config/mode"
}
