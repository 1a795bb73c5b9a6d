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

func ExampleMultiLock_Do() {
	ctx := context.Background()
	session, err := coord.Open(ctx, "mem://multilock-do-example")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	accounts, err := multilock.New(session, []string{"/accounts/42", "/accounts/17"})
	if err != nil {
		log.Fatal(err)
	}
	err = accounts.Do(ctx, func(ctx context.Context, _ coord.Hold) error {
		// ctx ends if either lock is lost, and re-enters each of them.
		return session.Mutex("/accounts/42").Do(ctx, func(context.Context, coord.Hold) error {
			fmt.Println("charging account 42")
			return nil
		})
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// charging account 42
}
