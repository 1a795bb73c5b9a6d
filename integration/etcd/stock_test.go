package etcd

import (
	"fmt"
	"testing"

	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/rig/fixture"
)

// path has a parent, which whoever comes first must make.
const path = "/jobs/billing"

// onEtcd runs a test on each version of etcd, with a stock session.
func onEtcd(t *testing.T, test func(*scene, *concurrency.Session)) {
	fixture.OnShared(t, versions, newScene, func(s *scene) {
		session, err := concurrency.NewSession(s.operator)
		s.Must(err)
		defer session.Close()
		test(s, session)
	})
}

func TestEtcdMutex(t *testing.T) {
	t.Parallel()
	onEtcd(t, func(s *scene, session *concurrency.Session) {
		mutex := concurrency.NewMutex(session, s.Namespace+path)
		stock := func() (func() error, error) {
			return func() error { return mutex.Unlock(s.Ctx) }, mutex.Lock(s.Ctx)
		}
		s.ExcludeEachOther(path, stock, s.Ours(s.OpenWith().Mutex(path).Lock))
	})
}

func TestEtcdElection(t *testing.T) {
	t.Parallel()
	onEtcd(t, func(s *scene, session *concurrency.Session) {
		theirs, election := concurrency.NewElection(session, s.Namespace+path), s.OpenWith().Election(path)
		stock := func() (func() error, error) {
			return func() error { return theirs.Resign(s.Ctx) }, theirs.Campaign(s.Ctx, "stock é")
		}
		ours := s.Candidate(election, "ours é")
		s.ExcludeEachOther(path, stock, ours)

		leader := s.Start(stock).MustSucceed()
		fixture.Equal(s, "the leader, to us", s.Leader(election), "stock é")
		leader.MustRelease()

		s.Start(ours).MustSucceed()
		seen, err := theirs.Leader(s.Ctx)
		s.Must(err)
		fixture.Equal(s, "the leader, to the stock client", string(seen.Kvs[0].Value), "ours é")
	})
}

func TestEtcdStockEntriesAreFoundAndEvicted(t *testing.T) {
	t.Parallel()
	onEtcd(t, func(s *scene, session *concurrency.Session) {
		ours := s.OpenWith()
		s.Must(concurrency.NewMutex(session, s.Namespace+path).Lock(s.Ctx))
		fixture.Equal(s, "its age is unknown", s.EvictFor(ours, path, "lock").Since.IsZero(), true)

		election := concurrency.NewElection(session, s.Namespace+path)
		s.Must(election.Campaign(s.Ctx, "stock é"))
		s.Must(fixture.ErrOf(revoke.Request(s.Ctx, ours, path)))
		leader := s.EvictFor(ours, path, "lock")
		fixture.Equal(s, "the leader", fmt.Sprint(leader.ID, leader.Token, leader.Revoked), fmt.Sprint("stock é", election.Rev(), true))
	})
}
