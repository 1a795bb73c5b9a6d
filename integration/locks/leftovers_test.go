package locks

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// It is not parallel, since its load would starve other tests' short leases.
func TestPathsLeaveLittleBehind(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, kind testserver.Kind) {
		paths := 2000
		if kind == testserver.Kubernetes {
			paths = 300
		}
		requireFewLeftovers(t, kind, paths, patience)
	})
}

func TestSoakPathsLeaveLittleBehind(t *testing.T) {
	fixture.OnlyInSoak(t)
	onEveryBackend(t, func(t *testing.T, kind testserver.Kind) { requireFewLeftovers(t, kind, 100_000, 40*time.Minute) })
}

func onEveryBackend(t *testing.T, test func(*testing.T, testserver.Kind)) {
	fixture.OnEach(t, append(testserver.Kinds(), testserver.Postgres, testserver.Kubernetes), test)
}

// requireFewLeftovers has a server of its own, so that it can count all that is stored there.
func requireFewLeftovers(t *testing.T, kind testserver.Kind, paths int, limit time.Duration) {
	const (
		allowed = 100
		callers = 64
		kept    = 2 * allowed // are held to the end, since a driver may store more about an older entry
	)
	var options testserver.Options
	if kind == testserver.ZooKeeper { // Its own reaping must not help.
		options.Args = []string{fmt.Sprint("-Dznode.container.checkIntervalMs=", time.Hour.Milliseconds())}
	}
	s := &scene{Fixture: fixture.New(t, testserver.New(t, kind, options), limit)}
	session := s.Open()
	count := s.storedCounter()
	before := count()

	holds := make([]coord.Hold, kept)
	var begun atomic.Int64
	s.together(callers, func(int) error {
		for n := int(begun.Add(1)) - 1; n < paths; n = int(begun.Add(1)) - 1 {
			hold, err := session.Mutex(orderPath(n)).Lock(s.Ctx)
			if err != nil {
				return err
			}
			if n < kept {
				holds[n] = hold
			} else if err := hold.Release(); err != nil {
				return err
			}
		}
		return nil
	})
	held := count() - before
	s.require(held >= kept, "the count has risen by %d, with %d locks held", held, kept)
	s.together(kept, func(i int) error { return holds[i].Release() })

	fixture.AwaitEqual(s.Within(patience/3), fmt.Sprint("leftovers beyond ", allowed), 0, func() int { return max(0, count()-before-allowed) })
	t.Logf("%d are left after %d paths", count()-before, paths)
	s.require(session.State() == coord.Connected, "the session is %v", session.State())
}

// orderPath gives every fourth path a parent of its own.
func orderPath(n int) string {
	if n%4 == 0 {
		return fmt.Sprintf("/customers/%d/cart", n)
	}
	return fmt.Sprint("/orders/", n)
}

// storedCounter returns a function that asks the server's stock client for the number of all nodes, keys, rows or Leases.
func (s *scene) storedCounter() func() int {
	switch s.Server.Kind() {
	case testserver.ZooKeeper:
		client := s.ZooKeeperClient()
		return func() int { return s.countNodes(client, "/") }
	case testserver.Etcd:
		client := s.EtcdClient()
		return func() int {
			all, err := client.Get(s.Ctx, "", clientv3.WithFromKey(), clientv3.WithCountOnly())
			s.Must(err)
			return int(all.Count)
		}
	case testserver.Consul:
		client := s.ConsulClient()
		return func() int {
			keys, _, err := client.KV().Keys("", "", nil)
			s.Must(err)
			return len(keys)
		}
	case testserver.Postgres:
		return s.countRows
	default:
		return func() int {
			var leases struct{ Items []struct{} }
			s.Must(s.Server.API(s.Ctx, http.MethodGet, testserver.LeasesPath(testserver.Account), nil, &leases))
			return len(leases.Items)
		}
	}
}

func (s *scene) countNodes(client *zk.Conn, path string) int {
	children, _, err := client.Children(path)
	if errors.Is(err, zk.ErrNoNode) {
		return 0
	}
	s.Must(err)
	count := 1
	for _, child := range children {
		count += s.countNodes(client, strings.TrimSuffix(path, "/")+"/"+child)
	}
	return count
}

func (s *scene) countRows() (count int) {
	var query string
	s.Must(s.Server.Scan(s.Ctx, testserver.Account,
		`SELECT 'SELECT ' || string_agg(format('(SELECT count(*) FROM coord.%I)', tablename), ' + ') FROM pg_tables WHERE schemaname = 'coord'`, &query))
	s.Must(s.Server.Scan(s.Ctx, testserver.Account, query, &count))
	return count
}
