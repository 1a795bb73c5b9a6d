package security

import (
	"context"
	"errors"
	"iter"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// firstError opens a session and locks. Some servers look at credentials only then.
func (s scene) firstError(u *url.URL) error {
	session, err := s.tryOpen(u)
	if err == nil {
		_, err = session.Mutex(path).Lock(s.Ctx)
	}
	return err
}

func TestWrongCredentials(t *testing.T) {
	on(t, allKinds, func(s scene) {
		a := s.newAccount()
		s.denied("no credentials", s.firstError(s.url(account{})), a.secret)

		wrong := account{user: a.user, secret: "0" + a.secret[1:] + "0"}
		s.denied("a wrong secret", s.firstError(s.url(wrong)), wrong.secret)

		other := newScene(s.TB, s.kind()).newAccount()
		s.denied("another namespace's account", s.firstError(s.url(other)), other.secret)

		s.works(s.open(s.url(a)))
	})
}

func TestWrongCertificates(t *testing.T) {
	on(t, allKinds, func(s scene) {
		a := s.newAccount()
		foreign, err := testserver.NewCredentials(s.TempDir())
		s.Must(err)
		for name, params := range map[string][]string{
			"no client certificate":        {"tls_cert_file", "", "tls_key_file", ""},
			"a foreign client certificate": {"tls_cert_file", foreign.CertFile, "tls_key_file", foreign.KeyFile},
			"another authority":            {"tls_ca_file", foreign.CAFile},
			"the system's authorities":     {"tls_ca_file", ""},
			"another server name":          {"tls_server_name", "other.invalid"},
		} {
			_, err := s.tryOpen(with(s.url(a), params...))
			s.denied(name, err, a.secret)
		}
	})
}

// A server that wants TLS may just hang up, which looks like an outage.
func TestNoTLS(t *testing.T) {
	on(t, allKinds, func(s scene) {
		a := s.newAccount()
		_, err := s.tryOpen(with(withoutTLS(s.url(a)), "connect_timeout", "1s"))
		if err == nil || s.Ctx.Err() != nil {
			s.Fatalf("Open: %v, want an error within connect_timeout", err)
		}
		s.Log(err)
		_, _ = s.told.Write([]byte(err.Error()))
		s.keptSecret(a.secret)
	})
}

// briefTrial bounds how long work that is denied from the start keeps trying.
var briefTrial = coord.WithConnectTimeout(5 * time.Second)

func TestReadOnlyAccount(t *testing.T) {
	on(t, allKinds, func(s scene) {
		a := s.newAccount()
		_, err := s.open(s.url(a)).Election(path).Campaign(s.Ctx, "leader")
		s.Must(err)
		a.limit(readOnly)

		session := s.open(s.url(a), briefTrial)
		if leader, err := session.Election(path).Leader(s.Ctx); err != nil || leader.ID != "leader" {
			s.Errorf("Leader: %v, %v", leader, err)
		}
		s.denied("Lock", fixture.ErrOf(session.Mutex(path).Lock(s.Ctx)), a.secret)
		s.denied("TryLock", fixture.ErrOf(session.Mutex(path).TryLock(s.Ctx)), a.secret)
		s.denied("Campaign", fixture.ErrOf(session.Election(path).Campaign(s.Ctx, "rival")), a.secret)
		s.denied("Create", fixture.ErrOf(session.Nodes().Create(s.Ctx, "/config", nil)), a.secret)

		// These two outlast outages whatever the retry policy, but not a right that they never had.
		latch, err := coord.NewLeaderLatch(session, path, coord.LatchConfig{})
		s.Must(err)
		selector, err := coord.NewLeaderSelector(session, path, coord.SelectorConfig{
			AutoRequeue: true,
			Lead:        func(context.Context, coord.Hold) { s.Error("the selector leads") },
		})
		s.Must(err)
		s.denied("LeaderLatch", fixture.ErrOf(latch.Await(s.Ctx)), a.secret)
		select {
		case <-selector.Done():
		case <-s.Ctx.Done():
		}
		s.denied("LeaderSelector", selector.Err(), a.secret)
	})
}

func TestDeniedListingIsNotEmpty(t *testing.T) {
	on(t, allKinds, func(s scene) {
		a := s.newAccount()
		holder, session := s.open(s.url(a)), s.open(s.url(a), briefTrial)
		_, err := holder.Mutex(path).Lock(s.Ctx)
		s.Must(err)
		_, err = holder.Nodes().Create(s.Ctx, "/config/item", nil, coord.CreateParents)
		s.Must(err)
		mutex, election, nodes := session.Mutex(path), session.Election(path), session.Nodes()
		if _, err := mutex.TryLock(s.Ctx); !errors.Is(err, coord.ErrLocked) {
			s.Fatalf("TryLock with every right: %v, want ErrLocked", err)
		}
		a.limit(noAccess)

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
			calls.Go(func() { s.denied(what, call(), a.secret) })
		}
		calls.Wait()
	})
}

// The waiter in front goes, so the one behind must look at a line that it may no longer read.
func TestWaiterThatLosesItsRightsIsNotGranted(t *testing.T) {
	on(t, allKinds, func(s scene) {
		a := s.newAccount()
		mutex := s.open(s.url(a)).Mutex(path)
		_, err := mutex.Lock(s.Ctx)
		s.Must(err)
		var line []coord.Participant
		results := make([]chan error, 3)
		for i := range results {
			results[i] = make(chan error, 1)
			waiter := s.open(s.url(a), coord.WithSessionTimeout(patience), briefTrial).Mutex(path)
			go func() { results[i] <- fixture.ErrOf(waiter.Lock(s.Ctx)) }()
			line = s.AwaitLine(mutex, i+2)
		}
		a.limit(noAccess)
		for _, waiter := range line[1:3] {
			s.Must(s.Server.DeleteEntry(s.Ctx, s.Namespace, path, waiter.Token))
		}
		s.denied("Lock", <-results[2], a.secret)
	})
}

func firstOf[T any](watch iter.Seq2[T, error]) error {
	for _, err := range watch {
		return err
	}
	return nil
}
