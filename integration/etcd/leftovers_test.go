package etcd

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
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

func TestEtcdKeepsNoKeysOfManyPaths(t *testing.T) {
	t.Parallel()
	lockManyPaths(t, 2048)
}

func TestSoakEtcdKeepsNoKeysOfManyPaths(t *testing.T) {
	fixture.OnlyInSoak(t)
	lockManyPaths(t, 100_000)
}

// lockManyPaths holds one of each caller's locks for long enough to have a record.
func lockManyPaths(t *testing.T, paths int64) {
	const callers = 256
	s := newScene(t, testserver.New(t, testserver.Etcd, testserver.Options{}))
	session := s.Open(coord.WithSessionTimeout(time.Minute))
	long := s.LockMany(session, "/long", callers)
	var next atomic.Int64
	var locking sync.WaitGroup
	for range callers {
		locking.Go(func() {
			for n := next.Add(1); n <= paths; n = next.Add(1) {
				if err := session.Mutex(fmt.Sprint("/orders/", n)).Do(s.Ctx, func(context.Context, coord.Hold) error { return nil }); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	locking.Wait()
	s.AwaitAges(session, "/long", callers)
	for _, hold := range long {
		s.Must(hold.Release())
	}
	fixture.AwaitEqual(s.Fixture, "keys beside the epoch key", 0, func() int { return s.keys("/") - s.keys("/_coord/fences/") })
}
