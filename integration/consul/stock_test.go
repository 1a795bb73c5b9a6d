package consul

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// path has a parent, which whoever comes first must make.
const path = "/jobs/billing"

func consulLock(f *fixture.Fixture, options api.LockOptions) *api.Lock {
	f.Helper()
	client := f.ConsulClient()
	options.Key = strings.TrimPrefix(f.Namespace+path, "/")
	lock, err := client.LockOpts(&options)
	f.Must(err)
	return lock
}

func consulParty(f *fixture.Fixture) fixture.Party {
	lock := consulLock(f, api.LockOptions{})
	return func() (func() error, error) {
		lost, err := lock.Lock(f.Ctx.Done())
		if lost == nil && err == nil {
			err = f.Ctx.Err()
		}
		return lock.Unlock, err
	}
}

func TestConsulLockBlocksOurs(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, testserver.Shared(t, testserver.Consul), 2*time.Minute)
	mutex := f.OpenWith("native_locks=true").Mutex(path)
	holder := f.Start(consulParty(f)).MustSucceed()
	if _, err := mutex.TryLock(f.Ctx); !errors.Is(err, coord.ErrLocked) {
		t.Fatalf("TryLock: %v, want ErrLocked", err)
	}
	f.AwaitEntries(path, 0)

	waiter := f.Start(f.Ours(mutex.Lock))
	f.AwaitEntries(path, 1)
	waiter.MustWait()
	holder.MustRelease()
	waiter.MustSucceed().MustRelease()
}

func TestOursBlocksConsulLock(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, testserver.Shared(t, testserver.Consul), 2*time.Minute)
	session := f.OpenWith("native_locks=true")
	for _, ours := range []fixture.Party{f.Ours(session.Mutex(path).Lock), f.Candidate(session.Election(path), "ours")} {
		holder := f.Start(ours).MustSucceed()
		lost, err := consulLock(f, api.LockOptions{LockTryOnce: true, LockWaitTime: 100 * time.Millisecond}).Lock(nil)
		f.Must(err)
		fixture.Equal(t, "the stock client has the lock", lost != nil, false)

		waiter := f.Start(consulParty(f)).MustWait()
		holder.MustRelease()
		waiter.MustSucceed().MustRelease()
	}
}

// Two of ours queue for the native key, and must not take it from the stock client or from each other.
func TestConsulLockUnderContention(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, testserver.Shared(t, testserver.Consul), 2*time.Minute)
	ours := f.Ours(f.OpenWith("native_locks=true").Mutex(path).Lock)
	f.Compete(1, consulParty(f), ours, ours)
}

func TestConsulLockIsFoundAndEvicted(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, testserver.Shared(t, testserver.Consul), 2*time.Minute)
	lost, err := consulLock(f, api.LockOptions{Value: []byte("stock")}).Lock(nil)
	f.Must(err)
	fixture.Equal(t, "its id", f.EvictFor(f.OpenWith("native_locks=true"), path, "lock").ID, "stock")
	fixture.Receive(f, lost, "the stock client to be told")
}

// api.Lock leaves its key for the next holder.
func TestConsulLocksSuccessorIsSpared(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, testserver.Shared(t, testserver.Consul), 2*time.Minute)
	operator, stock := f.OpenWith(), consulParty(f)
	first := f.Start(stock).MustSucceed()
	token := f.AwaitLock(operator, path, "*lock")[0].Token
	first.MustRelease()
	locks, err := operator.Locks(f.Ctx, "/")
	f.Must(err)
	fixture.Equal(t, "locks while the key is free", len(locks), 0)

	second := f.Start(stock).MustSucceed()
	f.WantErr(operator.Evict(f.Ctx, path, token), coord.ErrNoEntry)
	fixture.Equal(t, "the token has risen", f.AwaitLock(operator, path, "*lock")[0].Token > token, true)
	second.MustRelease()
}

// The holder is cut off, so it cleans nothing up.
func TestOurNativeLockGoesWithItsEntry(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, testserver.Shared(t, testserver.Consul), 2*time.Minute)
	operator := f.OpenWith()
	proxy := fixture.Proxy(t, f.Server.Addr())
	holder := f.OpenURL(f.Server.Kind().URL([]string{proxy.Addr()}, f.Namespace, "native_locks=true", "session_timeout=10m"))
	defer proxy.Heal()
	f.Start(f.Ours(holder.Mutex(path).Lock)).MustSucceed()
	f.Start(f.Ours(holder.Mutex(path + "/orphan").Lock)).MustSucceed()
	proxy.Refuse()

	locks, err := operator.Locks(f.Ctx, path)
	f.Must(err)
	fixture.Equal(t, "entries", len(locks[0].Entries)+len(locks[1].Entries), 2)
	waiter := f.Start(consulParty(f)).MustWait()
	f.Must(operator.Evict(f.Ctx, path, locks[0].Entries[0].Token))
	waiter.MustSucceed().MustRelease()

	// An entry that is deleted by hand leaves its key, which still blocks the lock.
	f.Must(f.Server.DeleteEntry(f.Ctx, f.Namespace, path+"/orphan", locks[1].Entries[0].Token))
	orphan := f.AwaitLock(operator, path+"/orphan", "*lock")[0]
	f.Must(operator.Evict(f.Ctx, path+"/orphan", orphan.Token))
	f.Must(fixture.ErrOf(f.OpenWith("native_locks=true").Mutex(path + "/orphan").TryLock(f.Ctx)))
}

func TestALatchBehindANativeLockNamesItsHolder(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	client := s.ConsulClient()
	stock, err := client.LockOpts(&api.LockOptions{Key: strings.TrimPrefix(s.Namespace, "/") + "/lead", Value: []byte("stock")})
	s.Must(err)
	s.Must(fixture.ErrOf(stock.Lock(s.Ctx.Done())))
	latch, err := coord.NewLeaderLatch(s.OpenURL(s.URL("native_locks=true")), "/lead", coord.LatchConfig{ID: "ours"})
	s.Must(err)
	defer latch.Close()

	s.AwaitLine(s.Open().Mutex("/lead"), 2)
	fixture.AwaitEqual(s.Fixture, "the head of the line", "stock", func() string {
		leader, _ := latch.LastLeader()
		return leader.ID
	})
	s.Must(stock.Unlock())
	s.Must(fixture.ErrOf(latch.Await(s.Ctx)))
	if _, fresh := latch.LastLeader(); !fresh {
		t.Error("the leader is not fresh")
	}
}
