package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

func TestFailoverInMemory(t *testing.T) {
	checkFailover(t, memory.NewURL(), expire, "coord: hold lost: the server ended the lease")
}

func TestHandOverOnEachServer(t *testing.T) {
	for _, kind := range testserver.Kinds() {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			checkFailover(t, testserver.Shared(t, kind).URL(""), resign, coord.ErrReleased.Error())
		})
	}
}

func checkFailover(t *testing.T, url string, depose func(coord.Session, coord.Hold) error, cause string) {
	var out strings.Builder
	if err := failover(&out, url, depose); err != nil {
		t.Fatal(err)
	}
	want := "a leads with token %d\nb stands by, and sees that the leader is a\na stops leading: " + cause + "\nb leads with token %d\n"
	var first, second uint64
	if _, err := fmt.Sscanf(out.String(), want, &first, &second); err != nil || second <= first {
		t.Errorf("got (%v)\n%swant rising tokens in\n%s", err, &out, want)
	}
}
