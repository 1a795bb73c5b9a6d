package main

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/discovery"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestInstancesFindEachOtherAndARestartTakesOver(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	session := must(coord.Open(ctx, memory.NewURL()))
	defer session.Close()
	start := func(running context.Context, id string) (addr string, ended <-chan error) {
		listener, result := must(net.Listen("tcp", "127.0.0.1:0")), make(chan error, 1)
		go func() { result <- serve(running, session, id, listener) }()
		return listener.Addr().String(), result
	}
	awaitAnswer := func(addr, want string) {
		t.Helper()
		for got := ""; got != want; time.Sleep(5 * time.Millisecond) {
			if ctx.Err() != nil {
				t.Fatalf("the answer is still %q, want %q", got, want)
			}
			reply, err := http.Get("http://" + addr)
			if err != nil {
				t.Fatal(err)
			}
			got = string(must(io.ReadAll(reply.Body)))
			_ = reply.Body.Close()
		}
	}

	a, _ := start(ctx, "a")
	b, displaced := start(ctx, "b")
	awaitAnswer(a, "a "+a+"\nb "+b+"\n")
	awaitAnswer(b, "a "+a+"\nb "+b+"\n") // Others can see it before its own Register has returned.

	running, stop := context.WithCancel(ctx)
	defer stop()
	b, stopped := start(running, "b")
	if err := <-displaced; !errors.Is(err, discovery.ErrDisplaced) {
		t.Errorf("the older instance ended with %v", err)
	}
	awaitAnswer(a, "a "+a+"\nb "+b+"\n")
	awaitAnswer(b, "a "+a+"\nb "+b+"\n")

	stop()
	if err := <-stopped; err != nil {
		t.Errorf("the instance that was stopped ended with %v", err)
	}
	awaitAnswer(a, "a "+a+"\n")
}
