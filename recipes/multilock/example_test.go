package multilock_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/multilock"
)

func Example() {
	ctx := context.Background()
	session, err := coord.Open(ctx, "mem://multilock-example")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	accounts, err := multilock.New(session, []string{"/accounts/42", "/accounts/17"})
	if err != nil {
		log.Fatal(err)
	}
	hold, err := accounts.Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer hold.Release()

	_, err = session.Mutex("/accounts/42").TryLock(ctx)
	fmt.Println("each account is locked:", errors.Is(err, coord.ErrLocked))
	// Output:
	// each account is locked: true
}
