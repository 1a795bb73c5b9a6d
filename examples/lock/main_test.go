package main

import (
	"context"
	"fmt"

	"github.com/coord/coord/backends/memory"
)

func Example() {
	fmt.Println(run(context.Background(), memory.NewURL()))
	// Output:
	// billing under the lock, with token 1
	// <nil>
}
