package surveys

import (
	"fmt"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { fixture.Main(m) }

var etcds = []testserver.Kind{testserver.Etcd, testserver.Etcd34}

type scene struct{ *fixture.Fixture }

func newScene(t *testing.T, server *testserver.Server) scene {
	f := fixture.New(t, server, 3*time.Minute)
	f.Options = []coord.Option{coord.WithSessionTimeout(time.Minute)}
	return scene{f}
}

func (s scene) lock(session coord.Session, path string) coord.Hold {
	s.Helper()
	hold, err := session.Mutex(path, coord.WithID("holder")).Lock(s.Ctx)
	s.Must(err)
	return hold
}

// lockMany takes n locks below a path.
func (s scene) lockMany(session coord.Session, path string, n int) []coord.Hold {
	s.Helper()
	holds := make([]coord.Hold, n)
	var locking errgroup.Group
	locking.SetLimit(16)
	for i := range holds {
		locking.Go(func() (err error) {
			holds[i], err = session.Mutex(fmt.Sprintf("%s/%05d", path, i)).Lock(s.Ctx)
			return err
		})
	}
	s.Must(locking.Wait())
	return holds
}

func (s scene) locks(session coord.Session, prefix string) []coord.LockInfo {
	s.Helper()
	locks, err := session.Locks(s.Ctx, prefix)
	s.Must(err)
	return locks
}

// awaitAges waits until there are n locks below a path, whose holders' ages are known.
func (s scene) awaitAges(session coord.Session, prefix string, n int) {
	s.Helper()
	fixture.AwaitEqual(s.Fixture, "holders with an age", n, func() (known int) {
		for _, lock := range s.locks(session, prefix) {
			if !lock.Entries[0].Since.IsZero() {
				known++
			}
		}
		return known
	})
}

func (s scene) revoke(session coord.Session, path string) {
	s.Helper()
	s.Must(fixture.ErrOf(revoke.Request(s.Ctx, session, path)))
	s.wantRevoked(session, path)
}

func (s scene) wantRevoked(session coord.Session, path string) {
	s.Helper()
	if holder := s.locks(session, path)[0].Entries[0]; holder.ID != "holder" || !holder.Revoked {
		s.Fatalf("the holder of %s is shown as %+v", path, holder)
	}
}

// sideKeys returns a count of the keys that etcd or Consul has for surveys.
func (s scene) sideKeys() func() int {
	if s.Server.Kind() == testserver.Consul {
		client, err := s.Server.ConsulClient()
		s.Must(err)
		return func() int {
			keys, _, err := client.KV().Keys(strings.TrimPrefix(s.Namespace, "/")+"/_coord/originals/", "", nil)
			s.Must(err)
			return len(keys)
		}
	}
	client := s.EtcdClient()
	return func() int {
		resp, err := client.Get(s.Ctx, s.Namespace+"/_coord/records/", clientv3.WithPrefix())
		s.Must(err)
		return len(resp.Kvs)
	}
}
