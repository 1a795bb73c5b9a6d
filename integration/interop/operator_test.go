package interop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/hashicorp/consul/api"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// awaitLock waits until Locks shows one line, with entries whose kinds are as given. A
// holder's has a star.
func (s scene) awaitLock(operator coord.Session, path, kinds string) []coord.EntryInfo {
	s.Helper()
	var entries []coord.EntryInfo
	fixture.AwaitEqual(s.Within(patience), "the locks", path+" "+kinds, func() string {
		locks, err := operator.Locks(s.Ctx, "/")
		s.Must(err)
		var words []string
		for _, lock := range locks {
			words, entries = append(words, lock.Path), lock.Entries
			for _, e := range lock.Entries {
				words = append(words, map[bool]string{true: "*"}[e.Holding]+e.Kind)
			}
		}
		return strings.Join(words, " ")
	})
	return entries
}

// evictFor finds another client's holder, and evicts it in favour of a waiter of ours.
// It returns the holder as it was shown.
func (s scene) evictFor(ours coord.Session, kind string) coord.EntryInfo {
	s.Helper()
	operator := s.open()
	waiter := s.start(s.ours(ours.Mutex(path).Lock))
	entries := s.awaitLock(operator, path, "*"+kind+" lock")
	waiter.mustWait()
	s.Must(operator.Evict(s.Ctx, path, entries[0].Token))
	waiter.mustSucceed()
	s.WantErr(operator.Evict(s.Ctx, path, entries[0].Token), coord.ErrNoEntry)
	equal(s, "the successor's token", s.awaitLock(operator, path, "*lock")[0].Token, entries[1].Token)
	waiter.mustRelease()
	return entries[0]
}

func TestCuratorsEntriesAreFoundAndEvicted(t *testing.T) {
	t.Parallel()
	for kind, command := range map[string][]string{
		"lock": {"lock", path, "mutex"}, "read": {"lock", path, "read"}, "write": {"lock", path, "write"}, "latch": {"latch", path, "java é"},
	} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t, testserver.ZooKeeper)
			s.curator().do(command...)
			holder := s.evictFor(s.open(), kind)
			equal(t, "its age is known", holder.Since.IsZero(), false)
			if kind == "latch" {
				equal(t, "its id", holder.ID, "java é")
			}
		})
	}
	t.Run("lease", func(t *testing.T) {
		s := newScene(t, testserver.ZooKeeper)
		s.curator().do("semaphore", path, "1")
		operator := s.open()
		lease := s.awaitLock(operator, path+"/leases", "*lease")[0]
		waiter := s.start(s.curator().party("semaphore", path, "1")).mustWait()
		s.Must(operator.Evict(s.Ctx, path+"/leases", lease.Token))
		waiter.mustSucceed()
	})
}

func TestCuratorsHolderKeepsItsIDWhenRevoked(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	java, operator := s.curator(), s.open()
	java.do("selector", path, "java é") // It holds a mutex, under an id.
	before, children := s.awaitLock(operator, path, "*lock")[0], java.do("children", path)
	equal(t, "its id", before.ID, "java é")

	s.Must(fixture.ErrOf(revoke.Request(s.Ctx, operator, path)))
	before.Revoked = true
	equal(t, "the holder", s.awaitLock(operator, path, "*lock")[0], before)
	equal(t, "the children, to Curator", java.do("children", path), children)
	equal(t, "the participants, to Curator", strings.Count(java.do("selector.participants", path), "__REVOKE__"), 1)
	waiter := s.start(s.curator().party("lock", path, "mutex")).mustWait()
	java.do("release")
	waiter.mustSucceed().mustRelease()
	equal(t, "the children at the end", java.do("children", path), "")
}

func TestOurHolderIsShownAsRevokedByCurator(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	s.start(s.ours(s.lock("mutex").Lock)).mustSucceed()
	s.curator().do("revoke", path, "mutex")
	holder := s.awaitLock(s.open(), path, "*lock")[0]
	equal(t, "revoked, with no id", holder.Revoked && holder.ID == "", true)
}

func TestZooKeeperLockIsFoundAndEvicted(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	conn, err := s.Server.ZooKeeperClient(s.Ctx)
	s.Must(err)
	defer conn.Close()
	s.Must(zk.NewLock(conn, s.Namespace+path, zk.WorldACL(zk.PermAll)).LockWithData([]byte("stock")))
	equal(t, "its id", s.evictFor(s.open(), "lock").ID, "stock")
}

func TestEtcdStockEntriesAreFoundAndEvicted(t *testing.T) {
	onEtcd(t, func(s scene, session *concurrency.Session) {
		ours := s.open()
		s.Must(concurrency.NewMutex(session, s.Namespace+path).Lock(s.Ctx))
		equal(s, "its age is unknown", s.evictFor(ours, "lock").Since.IsZero(), true)

		election := concurrency.NewElection(session, s.Namespace+path)
		s.Must(election.Campaign(s.Ctx, "stock é"))
		s.Must(fixture.ErrOf(revoke.Request(s.Ctx, ours, path)))
		leader := s.evictFor(ours, "lock")
		equal(s, "the leader", fmt.Sprint(leader.ID, leader.Token, leader.Revoked), fmt.Sprint("stock é", election.Rev(), true))
	})
}

func TestConsulLockIsFoundAndEvicted(t *testing.T) {
	s := newScene(t, testserver.Consul)
	lost, err := s.consulLock(api.LockOptions{Value: []byte("stock")}).Lock(nil)
	s.Must(err)
	equal(t, "its id", s.evictFor(s.open("native_locks=true"), "lock").ID, "stock")
	fixture.Receive(s.Fixture, lost, "the stock client to be told")
}

// api.Lock leaves its key for the next holder.
func TestConsulLocksSuccessorIsSpared(t *testing.T) {
	s := newScene(t, testserver.Consul)
	operator, stock := s.open(), s.consulParty()
	first := s.start(stock).mustSucceed()
	token := s.awaitLock(operator, path, "*lock")[0].Token
	first.mustRelease()
	locks, err := operator.Locks(s.Ctx, "/")
	s.Must(err)
	equal(t, "locks while the key is free", len(locks), 0)

	second := s.start(stock).mustSucceed()
	s.WantErr(operator.Evict(s.Ctx, path, token), coord.ErrNoEntry)
	equal(t, "the token has risen", s.awaitLock(operator, path, "*lock")[0].Token > token, true)
	second.mustRelease()
}

// The holder is cut off, so it cleans nothing up.
func TestOurNativeLockGoesWithItsEntry(t *testing.T) {
	s := newScene(t, testserver.Consul)
	operator := s.open()
	proxy := fixture.Proxy(t, s.Server.Addr())
	holder := s.OpenURL(s.Server.Kind().URL([]string{proxy.Addr()}, s.Namespace, "native_locks=true", "session_timeout=10m"))
	defer proxy.Heal()
	s.start(s.ours(holder.Mutex(path).Lock)).mustSucceed()
	s.start(s.ours(holder.Mutex(path + "/orphan").Lock)).mustSucceed()
	proxy.Refuse()

	locks, err := operator.Locks(s.Ctx, path)
	s.Must(err)
	equal(t, "entries", len(locks[0].Entries)+len(locks[1].Entries), 2)
	waiter := s.start(s.consulParty()).mustWait()
	s.Must(operator.Evict(s.Ctx, path, locks[0].Entries[0].Token))
	waiter.mustSucceed().mustRelease()

	// An entry that is deleted by hand leaves its key, which still blocks the lock.
	s.Must(s.Server.DeleteEntry(s.Ctx, s.Namespace, path+"/orphan", locks[1].Entries[0].Token))
	orphan := s.awaitLock(operator, path+"/orphan", "*lock")[0]
	s.Must(operator.Evict(s.Ctx, path+"/orphan", orphan.Token))
	s.Must(fixture.ErrOf(s.open("native_locks=true").Mutex(path + "/orphan").TryLock(s.Ctx)))
}
