package consul

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/consul"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// Consul remembers deleted keys, and each join's listing walks past them.
func TestConsulRemembersFewKeysOfManyAcquisitions(t *testing.T) {
	t.Parallel()
	const acquisitions = 50
	f := fixture.New(t, testserver.New(t, testserver.Consul, testserver.Options{}), time.Minute)
	client, mutex := f.ConsulClient(), f.OpenURL(f.Server.URL("")).Mutex("/lock")
	var keys []string
	for range acquisitions {
		f.Must(mutex.Do(f.Ctx, func(context.Context, coord.Hold) error {
			line, _, err := client.KV().Keys("_coord/lines/lock/", "", nil)
			keys = append(keys, line...)
			return err
		}))
	}
	// An empty listing has the index of a deleted key under it, or else the latest.
	index := func(prefix string) uint64 {
		_, meta, err := client.KV().Keys(prefix, "", nil)
		fixture.Must(t, err)
		return meta.LastIndex
	}
	_, err := client.KV().Put(&api.KVPair{Key: "latest"}, nil)
	fixture.Must(t, err)
	remembered := map[uint64]bool{}
	for _, key := range keys {
		for index(key) == index("latest") {
			key = key[:strings.LastIndexByte(key[:len(key)-1], '.')+1]
		}
		remembered[index(key)] = true
	}
	if len(keys) != acquisitions || len(remembered) > 16 {
		t.Errorf("Consul remembers %d of %d entries, want 16 at most of %d", len(remembered), len(keys), acquisitions)
	}
}

// A listing of all lines would walk past every session's deleted keys.
func TestASweepAfterManyPathsFindsItsStraysWithoutAListing(t *testing.T) {
	t.Parallel()
	b := newBatching(newScene(t, testserver.New(t, testserver.Consul, testserver.Options{})), consul.Options{})
	var leaves []driver.LineCall
	for n := range 100 {
		leaves = append(leaves, b.joinAll(joinCall(fmt.Sprint("/a", n)), joinCall(fmt.Sprint("/b", n)), joinCall(fmt.Sprint("/c", n)))...)
	}
	restore, err := b.Server.BackUp()
	b.Must(err)
	for chunk := range slices.Chunk(leaves, 30) {
		b.leaveAll(1, chunk...)
	}
	b.Must(restore())
	fixture.Equal(t, "strays", len(b.keysBelow("/_coord/lines/")), len(leaves))

	b.stage(answering("/v1/kv/"+b.Namespace[1:]+"/_coord/lines/", http.StatusBadGateway, ""))
	sweeper, _ := driver.As[driver.Sweeper](b.lease)
	b.Must(sweeper.Sweep(b.Ctx))
	fixture.Equal(t, "strays after a sweep", len(b.keysBelow("/_coord/lines/")), 0)
}
