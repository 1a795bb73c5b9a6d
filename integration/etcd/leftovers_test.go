package etcd

import (
	"context"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// etcd remembers deleted keys, and each join's listing walks past them.
func TestEtcdRemembersOneKeyOfManyAcquisitions(t *testing.T) {
	t.Parallel()
	const acquisitions = 50
	f := fixture.New(t, testserver.New(t, testserver.Etcd, testserver.Options{}), time.Minute)
	client, mutex := f.EtcdClient(), f.OpenURL(f.Server.URL("")).Mutex("/lock")
	keys := map[string]int{}
	for range acquisitions {
		f.Must(mutex.Do(f.Ctx, func(context.Context, coord.Hold) error {
			resp, err := client.Get(t.Context(), "/lock/", clientv3.WithPrefix())
			if err == nil {
				keys[string(resp.Kvs[0].Key)]++
			}
			return err
		}))
	}
	if len(keys) != 1 {
		t.Errorf("the entries had the keys %v, want one", keys)
	}
}
