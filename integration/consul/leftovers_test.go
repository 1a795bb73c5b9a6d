package consul

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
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
