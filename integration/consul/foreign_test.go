package consul

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/consul"
	"github.com/coord/coord/recipes/rwlock"
	"github.com/coord/coord/recipes/semaphore"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// stockLock takes api.Lock on the key of a path.
func (s *scene) stockLock(path string) *api.Lock {
	lock, err := s.ConsulClient().LockOpts(&api.LockOptions{Key: s.Namespace[1:] + path, Value: []byte("stock")})
	s.Must(err)
	s.Must(fixture.ErrOf(lock.Lock(s.Ctx.Done())))
	s.Cleanup(func() { _ = lock.Unlock() })
	return lock
}

func (s *scene) rwLock(session coord.Session, path string) *rwlock.Lock {
	lock, err := rwlock.New(session, path)
	s.Must(err)
	return lock
}

func (s *scene) lockAndRelease(session coord.Session, path string) {
	s.Helper()
	hold, err := session.Mutex(path).TryLock(s.Ctx)
	s.Must(err)
	s.Must(hold.Release())
}

func TestStockLockIsNotTaken(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	plain, native := s.Open(), s.OpenURL(s.URL("native_locks=true"))
	for range 2 { // The second time, the key was there before.
		stock := s.stockLock("/x")
		s.WantErr(fixture.ErrOf(plain.Mutex("/x").Lock(s.Ctx)), coord.ErrRefused, "native_locks=true")
		s.WantErr(fixture.ErrOf(plain.Election("/x").Campaign(s.Ctx, "ours")), coord.ErrRefused, "native_locks=true")
		for _, session := range []coord.Session{plain, native} {
			s.WantErr(fixture.ErrOf(s.rwLock(session, "/x").Reader().Lock(s.Ctx)), coord.ErrRefused, "api.Lock")
		}
		s.Must(stock.Unlock())
		s.lockAndRelease(plain, "/x")
	}
}

func TestLockOfTheConsulCommandIsNotTaken(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	stock := s.stockLock("/p/.lock")
	sessions := []coord.Session{s.Open(), s.OpenURL(s.URL("native_locks=true"))}
	for _, session := range sessions {
		s.WantErr(fixture.ErrOf(session.Mutex("/p").Lock(s.Ctx)), coord.ErrRefused, `"/p/.lock"`)
	}
	s.Must(stock.Unlock())
	for _, session := range sessions {
		s.lockAndRelease(session, "/p")
	}
}

func TestStockSemaphoreIsNotTaken(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	client, session := s.ConsulClient(), s.Open()
	id, _, err := client.Session().Create(nil, nil)
	s.Must(err)
	stock, err := client.SemaphoreOpts(&api.SemaphoreOptions{Prefix: s.Namespace[1:] + "/p", Limit: 2, Session: id})
	s.Must(err)
	s.Must(fixture.ErrOf(stock.Acquire(s.Ctx.Done())))
	ours, err := semaphore.New(session, "/p", 2)
	s.Must(err)
	s.WantErr(fixture.ErrOf(ours.Acquire(s.Ctx, 1)), coord.ErrRefused, "api.Semaphore")
	s.WantErr(fixture.ErrOf(session.Mutex("/p").Lock(s.Ctx)), coord.ErrRefused, "api.Semaphore")

	// A holder that has died stays in the semaphore's list.
	s.Must(fixture.ErrOf(client.Session().Destroy(id, nil)))
	s.lockAndRelease(session, "/p")
}

func TestWaitersAreRefusedOnceAStockLockIsHeld(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	holder := s.Open().Mutex("/x")
	hold, err := holder.Lock(s.Ctx)
	s.Must(err)
	const waiters = 6 // Those at the back follow only one entry.
	results := make(chan error, waiters)
	for i := range waiters {
		mutex := s.Open().Mutex("/x")
		s.Go(func() { results <- fixture.ErrOf(mutex.Lock(s.Ctx)) })
		s.AwaitLine(holder, i+2)
	}
	s.stockLock("/x")
	time.Sleep(time.Second) // After a very short wait, the look that the join took still counts.
	s.Must(hold.Release())
	for range waiters {
		s.WantErr(fixture.Receive(s.Fixture, results, "a waiter's turn"), coord.ErrRefused, "native_locks=true")
	}
}

func TestAWaiterLooksForAStockLockHoweverItsTurnComes(t *testing.T) {
	t.Parallel()
	failing := answering("", http.StatusBadGateway, "")
	for name, failures := range map[string]func() rule{
		"from a listing": func() rule { // Each failed wait is followed by a listing.
			return func(w http.ResponseWriter, r *http.Request) bool { return r.URL.Query().Has("keys") && failing(w, r) }
		},
		"after a failed look": func() rule {
			var looks atomic.Int32
			return func(w http.ResponseWriter, r *http.Request) bool {
				return strings.HasSuffix(r.URL.Path, "/x") && looks.Add(1) == 1 && failing(w, r)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.Consul))
			holder, waiter := s.Open().Mutex("/x"), s.relayed().Mutex("/x")
			hold, err := holder.Lock(s.Ctx)
			s.Must(err)
			s.stage(failures())
			result := make(chan error, 1)
			s.Go(func() { result <- fixture.ErrOf(waiter.Lock(s.Ctx)) })
			s.AwaitLine(holder, 2)
			s.stockLock("/x")
			time.Sleep(time.Second) // The look that the join took must have gone stale.
			s.Must(hold.Release())
			s.WantErr(fixture.Receive(s.Fixture, result, "the waiter's turn"), coord.ErrRefused, "native_locks=true")
		})
	}
}

func TestALookThatHangsHoldsUpNoHandOff(t *testing.T) {
	t.Parallel()
	b := newBatching(newScene(t, testserver.Shared(t, testserver.Consul)), consul.Options{})
	hold := b.Lock(b.Open(), "/x")
	line, err := b.lease.Join(b.Ctx, "/x", *joinCall("/x").Join)
	b.Must(err)
	var hanging atomic.Bool
	b.stage(func(_ http.ResponseWriter, r *http.Request) bool {
		hangs := strings.HasSuffix(r.URL.Path, b.Namespace+"/x") && !hanging.Swap(true)
		if hangs {
			_ = hold.Release() // The wait below fails if this does.
			<-r.Context().Done()
		}
		return hangs
	})
	time.Sleep(200 * time.Millisecond) // The look that the join took must have gone stale.

	ctx, cancel := context.WithTimeout(b.Ctx, patience/2) // The look itself may take a whole session timeout.
	defer cancel()
	left, err := b.lease.AwaitLeave(ctx, "/x", line)
	b.Must(err)
	fixture.Equal(t, "the entry that has left", left[0].Name, line[0].Name)
}

func TestARepeatedJoinLooksForAStockLock(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	holder, waiter := s.Open().Mutex("/x"), s.relayed().Mutex("/x")
	hold, err := holder.Lock(s.Ctx)
	s.Must(err)
	lose := make(chan struct{})
	s.stage(func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(string(bodyOf(r)), "/lines/x/") {
			return false
		}
		answer := httptest.NewRecorder()
		if s.proxy.ServeHTTP(answer, r); answer.Code == http.StatusOK {
			s.unstage()
			select {
			case <-lose:
			case <-s.Ctx.Done():
			}
		}
		return answering("", http.StatusBadGateway, "")(w, r)
	})
	result := make(chan error, 1)
	s.Go(func() { result <- fixture.ErrOf(waiter.Lock(s.Ctx)) })
	s.AwaitLine(holder, 2)
	s.stockLock("/x")
	s.Must(hold.Release())
	s.AwaitLine(holder, 2) // The stock holder is shown first.
	close(lose)
	s.WantErr(fixture.Receive(s.Fixture, result, "the waiter's turn"), coord.ErrRefused, "native_locks=true")
	s.AwaitLine(holder, 1)
}

func TestOtherUsesOfTheKeyRefuseNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	session := s.relayed()
	s.Must(fixture.ErrOf(s.Open().Nodes().Create(s.Ctx, "/ephemeral", nil, coord.Ephemeral)))
	s.lockAndRelease(session, "/ephemeral")

	s.Must(fixture.ErrOf(s.OpenURL(s.URL("native_locks=true")).Mutex("/native").Lock(s.Ctx)))
	s.WantErr(fixture.ErrOf(session.Mutex("/native").TryLock(s.Ctx)), coord.ErrLocked)
}

func TestJoinsOnNodesAreOneRequest(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	session, nodes := s.relayed(), s.Open().Nodes()
	var joins atomic.Int32
	s.stage(func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.Contains(string(bodyOf(r)), `.lock"`) {
			joins.Add(1)
		}
		return false
	})
	// A session learns that a path is a node, and then that the paths beside it tend to be.
	for i, c := range []struct {
		path  string
		node  bool
		joins int32
	}{
		{"/orders/1", true, 2}, {"/orders/1", true, 1}, {"/orders/none", false, 1},
		{"/orders/2", true, 2}, {"/orders/3", true, 2}, {"/orders/4", true, 1}, {"/orders/5", true, 1}, {"/other", false, 1},
	} {
		if c.node {
			_, _ = nodes.Create(s.Ctx, c.path, nil, coord.CreateParents)
			s.Must(fixture.ErrOf(nodes.Set(s.Ctx, c.path, []byte{byte(i)})))
		}
		joins.Store(0)
		hold, err := session.Mutex(c.path).Lock(s.Ctx)
		if s.Must(err); joins.Load() != c.joins {
			t.Errorf("lock %d, on %s, took %d requests, want %d", i, c.path, joins.Load(), c.joins)
		}
		s.Must(hold.Release())
		s.AwaitLine(s.Open().Mutex(c.path), 0)
	}
}

func TestParticipantsShowAStockHolder(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	session := s.Open(coord.WithSessionTimeout(6 * time.Second))
	stock := s.stockLock("/x")
	locks, err := session.Locks(s.Ctx, "/x")
	s.Must(err)
	holder := coord.Participant{ID: "stock", Token: locks[0].Entries[0].Token, Holding: true}

	shown := false
	for line, err := range session.Mutex("/x").Observe(s.Ctx) {
		if s.Must(err); shown && len(line) == 0 {
			return
		}
		if shown || len(line) != 1 || line[0] != holder {
			t.Fatalf("the line is %+v, and Locks has shown %+v", line, holder)
		}
		shown = true
		s.Must(stock.Unlock())
	}
	t.Error("the release was not observed")
}
