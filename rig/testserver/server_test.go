package testserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/hashicorp/consul/api"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func eachKind(t *testing.T, options Options, test func(*testing.T, *Server)) {
	t.Helper()
	t.Parallel()
	for _, kind := range append(Kinds(), Etcd34) {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			test(t, New(t, kind, options))
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// join adds entries to the line /ns/lock, all owned by one new session of a stock client.
func join(t *testing.T, s *Server, names ...string) {
	t.Helper()
	switch s.Kind() {
	case ZooKeeper:
		conn, err := s.ZooKeeperClient(t.Context())
		check(t, err)
		t.Cleanup(conn.Close)
		for _, parent := range []string{"/ns", "/ns/lock"} {
			if _, err := conn.Create(parent, nil, 0, zk.WorldACL(zk.PermAll)); !errors.Is(err, zk.ErrNodeExists) {
				check(t, err)
			}
		}
		for _, name := range names {
			_, err := conn.Create("/ns/lock/"+name, []byte(name), zk.FlagEphemeral, zk.WorldACL(zk.PermAll))
			check(t, err)
		}
	case Etcd, Etcd34:
		client, err := s.EtcdClient()
		check(t, err)
		defer client.Close()
		lease, err := client.Grant(t.Context(), 60)
		check(t, err)
		for _, name := range names {
			_, err := client.Put(t.Context(), "/ns/lock/"+name, name, clientv3.WithLease(lease.ID))
			check(t, err)
		}
	case Consul:
		client, err := s.ConsulClient()
		check(t, err)
		id, _, err := client.Session().CreateNoChecks(&api.SessionEntry{Behavior: api.SessionBehaviorDelete}, nil)
		check(t, err)
		for _, name := range names {
			_, _, err := client.KV().Acquire(&api.KVPair{Key: "ns/_coord/lines/lock/_coord/" + name, Value: []byte(name), Session: id}, nil)
			check(t, err)
		}
	}
}

func wantLine(t *testing.T, s *Server, want string) []Entry {
	t.Helper()
	entries, err := s.Entries(t.Context(), "ns", "/lock")
	check(t, err)
	var got strings.Builder
	for _, e := range entries {
		got.Write(e.Data)
	}
	if got.String() != want {
		t.Fatalf("the line is %q, want %q", got.String(), want)
	}
	return entries
}

func TestOperatorActions(t *testing.T) {
	eachKind(t, Options{Secure: true}, func(t *testing.T, s *Server) {
		join(t, s, "d", "c", "b")
		join(t, s, "a")
		line := wantLine(t, s, "dcba")
		check(t, s.DeleteEntry(t.Context(), "ns", "/lock", line[1].Token))
		wantLine(t, s, "dba")
		check(t, s.ExpireSession(t.Context(), "ns", "/lock", line[0].Token))
		wantLine(t, s, "a")
		if err := s.DeleteEntry(t.Context(), "ns", "/lock", line[0].Token); !errors.Is(err, ErrNoEntry) {
			t.Errorf("deleting a missing entry: %v, want ErrNoEntry", err)
		}
	})
}

func TestRestartKeepsDataAndWipeDoesNot(t *testing.T) {
	eachKind(t, Options{}, func(t *testing.T, s *Server) {
		join(t, s, "a")
		check(t, s.Restart())
		wantLine(t, s, "a")
		check(t, s.Wipe())
		wantLine(t, s, "")
	})
}

func needClusters(t *testing.T) {
	t.Helper()
	if os.Getenv("COORD_CLUSTER") == "" {
		t.Skip("left out: `make test-integration` runs this")
	}
}

func TestClusterOutlivesItsLeader(t *testing.T) {
	needClusters(t)
	eachKind(t, Options{Cluster: true}, func(t *testing.T, s *Server) {
		old, err := s.Leader()
		check(t, err)
		check(t, old.Stop())
		_, err = s.Leader()
		check(t, err)
		join(t, s, "a")
		check(t, old.Start())
		line := wantLine(t, s, "a")
		check(t, s.ExpireSession(t.Context(), "ns", "/lock", line[0].Token))
		wantLine(t, s, "")
	})
}

func TestClusterIsolation(t *testing.T) {
	needClusters(t)
	eachKind(t, Options{Cluster: true}, func(t *testing.T, s *Server) {
		leader, err := s.Leader()
		check(t, err)
		followers, err := s.Followers()
		check(t, err)
		for i, m := range []*Member{followers[0], leader} {
			check(t, m.Isolate())
			check(t, await(func(ctx context.Context) error {
				ctx, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				if _, err := s.product.probe(ctx, m); err == nil {
					return fmt.Errorf("%s still serves", m)
				}
				return nil
			}))
			check(t, m.AwaitReady())
			_, err := s.Leader()
			check(t, err)
			join(t, s, "ab"[i:i+1])
			check(t, m.Heal())
		}
		wantLine(t, s, "ab")
	})
}

func TestClusterAgentLeavesAndReturns(t *testing.T) {
	needClusters(t)
	t.Parallel()
	s := New(t, Consul, Options{})
	agent, err := s.StartAgent()
	check(t, err)
	client, err := s.ConsulClient()
	check(t, err)
	id, _, err := client.Session().Create(&api.SessionEntry{Node: agent.name()}, nil)
	check(t, err)
	check(t, agent.Stop())
	check(t, await(func(context.Context) error {
		session, _, err := client.Session().Info(id, nil)
		if session != nil {
			return errors.New("a session bound to the agent's node lives on")
		}
		return err
	}))
	check(t, agent.Start())
}
