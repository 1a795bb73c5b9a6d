package interop

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/hashicorp/consul/api"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/testserver"
)

func TestZooKeeperLock(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	conn, err := s.Server.ZooKeeperClient(s.Ctx)
	s.Must(err)
	defer conn.Close()
	stock := func() (func() error, error) {
		lock := zk.NewLock(conn, s.Namespace+path, zk.WorldACL(zk.PermAll))
		return lock.Unlock, lock.Lock()
	}
	s.excludeEachOther(stock, s.ours(s.open().Mutex(path).Lock))
}

// onEtcd runs a test on each version of etcd, with a stock session.
func onEtcd(t *testing.T, test func(scene, *concurrency.Session)) {
	t.Parallel()
	for _, kind := range []testserver.Kind{testserver.Etcd, testserver.Etcd34} {
		t.Run(kind.String(), func(t *testing.T) {
			s := newScene(t, kind)
			client, err := s.Server.EtcdClient()
			s.Must(err)
			defer client.Close()
			session, err := concurrency.NewSession(client)
			s.Must(err)
			defer session.Close()
			test(s, session)
		})
	}
}

func TestEtcdMutex(t *testing.T) {
	onEtcd(t, func(s scene, session *concurrency.Session) {
		mutex := concurrency.NewMutex(session, s.Namespace+path)
		stock := func() (func() error, error) {
			return func() error { return mutex.Unlock(s.Ctx) }, mutex.Lock(s.Ctx)
		}
		s.excludeEachOther(stock, s.ours(s.open().Mutex(path).Lock))
	})
}

func TestEtcdElection(t *testing.T) {
	onEtcd(t, func(s scene, session *concurrency.Session) {
		theirs, election := concurrency.NewElection(session, s.Namespace+path), s.open().Election(path)
		stock := func() (func() error, error) {
			return func() error { return theirs.Resign(s.Ctx) }, theirs.Campaign(s.Ctx, "stock é")
		}
		ours := s.candidate(election, "ours é")
		s.excludeEachOther(stock, ours)

		leader := s.start(stock).mustSucceed()
		equal(s, "the leader, to us", s.leader(election), "stock é")
		leader.mustRelease()

		s.start(ours).mustSucceed()
		seen, err := theirs.Leader(s.Ctx)
		s.Must(err)
		equal(s, "the leader, to the stock client", string(seen.Kvs[0].Value), "ours é")
	})
}

func (s scene) consulLock(options api.LockOptions) *api.Lock {
	s.Helper()
	client, err := s.Server.ConsulClient()
	s.Must(err)
	options.Key = strings.TrimPrefix(s.Namespace+path, "/")
	lock, err := client.LockOpts(&options)
	s.Must(err)
	return lock
}

func (s scene) consulParty() party {
	lock := s.consulLock(api.LockOptions{})
	return func() (func() error, error) {
		lost, err := lock.Lock(s.Ctx.Done())
		if lost == nil && err == nil {
			err = s.Ctx.Err()
		}
		return lock.Unlock, err
	}
}

func TestConsulLockBlocksOurs(t *testing.T) {
	s := newScene(t, testserver.Consul)
	mutex := s.open("native_locks=true").Mutex(path)
	holder := s.start(s.consulParty()).mustSucceed()
	if _, err := mutex.TryLock(s.Ctx); !errors.Is(err, coord.ErrLocked) {
		t.Fatalf("TryLock: %v, want ErrLocked", err)
	}
	s.awaitEntries(path, 0)

	waiter := s.start(s.ours(mutex.Lock))
	s.awaitEntries(path, 1)
	waiter.mustWait()
	holder.mustRelease()
	waiter.mustSucceed().mustRelease()
}

func TestOursBlocksConsulLock(t *testing.T) {
	s := newScene(t, testserver.Consul)
	session := s.open("native_locks=true")
	for _, ours := range []party{s.ours(session.Mutex(path).Lock), s.candidate(session.Election(path), "ours")} {
		holder := s.start(ours).mustSucceed()
		lost, err := s.consulLock(api.LockOptions{LockTryOnce: true, LockWaitTime: 100 * time.Millisecond}).Lock(nil)
		s.Must(err)
		equal(t, "the stock client has the lock", lost != nil, false)

		waiter := s.start(s.consulParty()).mustWait()
		holder.mustRelease()
		waiter.mustSucceed().mustRelease()
	}
}

// Two of ours queue for the native key, and must not take it from the stock client or from each other.
func TestConsulLockUnderContention(t *testing.T) {
	s := newScene(t, testserver.Consul)
	ours := s.ours(s.open("native_locks=true").Mutex(path).Lock)
	s.compete(1, s.consulParty(), ours, ours)
}
