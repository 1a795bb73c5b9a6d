package otelcoord_test

import (
	"context"
	"log"
	"strings"

	"github.com/coord/coord"
	"github.com/coord/coord/otelcoord"
)

func ExampleInstrument() {
	ctx, url := context.Background(), "mem://example"
	session, err := coord.Open(ctx, url, otelcoord.Instrument())
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()
}

func ExampleWithPathLabel() {
	ctx, url := context.Background(), "mem://example"
	firstSegment := func(path string) string { return strings.Split(path, "/")[1] }
	session, err := coord.Open(ctx, url, otelcoord.Instrument(otelcoord.WithPathLabel(firstSegment)))
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()
}
