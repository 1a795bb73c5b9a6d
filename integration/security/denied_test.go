package security

import (
	"context"
	"errors"
	"iter"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/secured"
	"github.com/coord/coord/rig/testserver"
)

func TestWrongCredentials(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, allKinds, func(s secured.Scene) {
		a := s.NewAccount()
		s.Denied("no credentials", s.FirstError(s.URLOf(secured.Account{})), a.Secret)

		wrong := secured.Account{User: a.User, Secret: "0" + a.Secret[1:] + "0"}
		s.Denied("a wrong secret", s.FirstError(s.URLOf(wrong)), wrong.Secret)

		other := secured.New(s.TB, secured.Shared(s.TB, s.Server.Kind())).NewAccount()
		s.Denied("another namespace's account", s.FirstError(s.URLOf(other)), other.Secret)

		s.Works(s.Connect(s.URLOf(a)))
	})
}

func TestWrongCertificates(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, allKinds, func(s secured.Scene) {
		a := s.NewAccount()
		foreign, err := testserver.NewCredentials(s.TempDir())
		s.Must(err)
		for name, params := range map[string][]string{
			"no client certificate":        {"tls_cert_file", "", "tls_key_file", ""},
			"a foreign client certificate": {"tls_cert_file", foreign.CertFile, "tls_key_file", foreign.KeyFile},
			"another authority":            {"tls_ca_file", foreign.CAFile},
			"the system's authorities":     {"tls_ca_file", ""},
			"another server name":          {"tls_server_name", "other.invalid"},
		} {
			_, err := s.TryConnect(secured.With(s.URLOf(a), params...))
			s.Denied(name, err, a.Secret)
		}
	})
}

// A server that wants TLS may just hang up, which looks like an outage.
func TestNoTLS(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, allKinds, func(s secured.Scene) {
		a := s.NewAccount()
		_, err := s.TryConnect(secured.With(secured.WithoutTLS(s.URLOf(a)), "connect_timeout", "1s"))
		if err == nil || s.Ctx.Err() != nil {
			s.Fatalf("Open: %v, want an error within connect_timeout", err)
		}
		s.Log(err)
		_, _ = s.Told.Write([]byte(err.Error()))
		s.KeptSecret(a.Secret)
	})
}

// briefTrial bounds how long work that is denied from the start keeps trying.
var briefTrial = coord.WithConnectTimeout(5 * time.Second)

func TestReadOnlyAccount(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, allKinds, func(s secured.Scene) {
		a := s.NewAccount()
		_, err := s.Connect(s.URLOf(a)).Election(secured.Path).Campaign(s.Ctx, "leader")
		s.Must(err)
		a.Limit(secured.ReadOnly)

		session := s.Connect(s.URLOf(a), briefTrial)
		if leader, err := session.Election(secured.Path).Leader(s.Ctx); err != nil || leader.ID != "leader" {
			s.Errorf("Leader: %v, %v", leader, err)
		}
		s.Denied("Lock", fixture.ErrOf(session.Mutex(secured.Path).Lock(s.Ctx)), a.Secret)
		s.Denied("TryLock", fixture.ErrOf(session.Mutex(secured.Path).TryLock(s.Ctx)), a.Secret)
		s.Denied("Campaign", fixture.ErrOf(session.Election(secured.Path).Campaign(s.Ctx, "rival")), a.Secret)
		s.Denied("Create", fixture.ErrOf(session.Nodes().Create(s.Ctx, "/config", nil)), a.Secret)

		// These two outlast outages whatever the retry policy, but not a right that they never had.
		latch, err := coord.NewLeaderLatch(session, secured.Path, coord.LatchConfig{})
		s.Must(err)
		selector, err := coord.NewLeaderSelector(session, secured.Path, coord.SelectorConfig{
			AutoRequeue: true,
			Lead:        func(context.Context, coord.Hold) { s.Error("the selector leads") },
		})
		s.Must(err)
		s.Denied("LeaderLatch", fixture.ErrOf(latch.Await(s.Ctx)), a.Secret)
		select {
		case <-selector.Done():
		case <-s.Ctx.Done():
		}
		s.Denied("LeaderSelector", selector.Err(), a.Secret)
	})
}

func TestDeniedListingIsNotEmpty(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, allKinds, func(s secured.Scene) {
		a := s.NewAccount()
		holder, session := s.Connect(s.URLOf(a)), s.Connect(s.URLOf(a), briefTrial)
		_, err := holder.Mutex(secured.Path).Lock(s.Ctx)
		s.Must(err)
		_, err = holder.Nodes().Create(s.Ctx, "/config/item", nil, coord.CreateParents)
		s.Must(err)
		mutex, election, nodes := session.Mutex(secured.Path), session.Election(secured.Path), session.Nodes()
		if _, err := mutex.TryLock(s.Ctx); !errors.Is(err, coord.ErrLocked) {
			s.Fatalf("TryLock with every right: %v, want ErrLocked", err)
		}
		a.Limit(secured.NoAccess)

		var calls sync.WaitGroup
		for what, call := range map[string]func() error{
			"TryLock":          func() error { return fixture.ErrOf(mutex.TryLock(s.Ctx)) },
			"Participants":     func() error { return fixture.ErrOf(mutex.Participants(s.Ctx)) },
			"Mutex.Observe":    func() error { return firstOf(mutex.Observe(s.Ctx)) },
			"Leader":           func() error { return fixture.ErrOf(election.Leader(s.Ctx)) },
			"Election.Observe": func() error { return firstOf(election.Observe(s.Ctx)) },
			"Get":              func() error { return fixture.ErrOf(nodes.Get(s.Ctx, "/config/item")) },
			"Children":         func() error { return fixture.ErrOf(nodes.Children(s.Ctx, "/config")) },
			"Watch":            func() error { return firstOf(nodes.Watch(s.Ctx, "/config/item")) },
			"WatchChildren":    func() error { return firstOf(nodes.WatchChildren(s.Ctx, "/config")) },
		} {
			calls.Go(func() { s.Denied(what, call(), a.Secret) })
		}
		calls.Wait()
	})
}

// The waiter in front goes, so the one behind must look at a line that it may no longer read.
func TestWaiterThatLosesItsRightsIsNotGranted(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, allKinds, func(s secured.Scene) {
		a := s.NewAccount()
		mutex := s.Connect(s.URLOf(a)).Mutex(secured.Path)
		_, err := mutex.Lock(s.Ctx)
		s.Must(err)
		var line []coord.Participant
		results := make([]chan error, 3)
		for i := range results {
			results[i] = make(chan error, 1)
			waiter := s.Connect(s.URLOf(a), coord.WithSessionTimeout(secured.Patience), briefTrial).Mutex(secured.Path)
			go func() { results[i] <- fixture.ErrOf(waiter.Lock(s.Ctx)) }()
			line = s.AwaitLine(mutex, i+2)
		}
		a.Limit(secured.NoAccess)
		for _, waiter := range line[1:3] {
			s.Must(s.Server.DeleteEntry(s.Ctx, s.Namespace, secured.Path, waiter.Token))
		}
		s.Denied("Lock", <-results[2], a.Secret)
	})
}

func firstOf[T any](watch iter.Seq2[T, error]) error {
	for _, err := range watch {
		return err
	}
	return nil
}
