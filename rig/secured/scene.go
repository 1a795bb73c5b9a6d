// Package secured is a fixture for servers that demand TLS, a client certificate and
// credentials. It makes accounts with the least rights that docs/security.md states.
package secured

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

const (
	// Patience bounds a test.
	Patience = 60 * time.Second
	// Path is where a scene takes its locks.
	Path = "/jobs/billing"
)

// A Scene is a fixture on a secure server, with all that its sessions have told.
type Scene struct {
	*fixture.Fixture
	Told *Transcript
}

// Shared returns the package's secure server of a kind.
func Shared(tb testing.TB, kind testserver.Kind) *testserver.Server {
	tb.Helper()
	return testserver.SharedWith(tb, kind, testserver.Options{Secure: true, RaiseLimits: true})
}

// OnShared is [fixture.OnShared] for secure servers.
func OnShared(t *testing.T, kinds []testserver.Kind, test func(Scene)) {
	fixture.OnEach(t, kinds, func(t *testing.T, kind testserver.Kind) {
		awaitTurn(t)
		test(New(t, Shared(t, kind)))
	})
}

// New returns a scene whose sessions retry for ever, so that only a denial ends a call.
func New(tb testing.TB, server *testserver.Server) Scene {
	f, told := fixture.New(tb, server, Patience), new(Transcript)
	f.Options = []coord.Option{
		// An error that is retried must outlast the test's patience.
		coord.WithConnectTimeout(2 * Patience),
		coord.WithRetryPolicy(coord.RetryForever(50 * time.Millisecond)),
		coord.WithLogger(slog.New(slog.NewTextHandler(told, &slog.HandlerOptions{Level: slog.LevelDebug}))),
		coord.WithHook(func(_ context.Context, e coord.Event) { fmt.Fprintf(told, "%+v\n", e) }),
	}
	return Scene{f, told}
}

var underWay = make(chan struct{}, 6)

// awaitTurn bounds the tests under way. They are busy with handshakes, and Consul
// hangs up on one that takes five seconds.
func awaitTurn(t *testing.T) {
	underWay <- struct{}{}
	t.Cleanup(func() { <-underWay })
}

// URLOf returns a URL with an account's credentials and the TLS files.
func (s Scene) URLOf(a Account) *url.URL {
	c := s.Server.Credentials()
	u := &url.URL{Scheme: s.Server.Kind().Scheme(), Host: s.Server.Addr(), Path: s.Namespace}
	u = With(u, "tls_ca_file", c.CAFile, "tls_cert_file", c.CertFile, "tls_key_file", c.KeyFile)
	if a.User == "" {
		return With(u, "token", a.Secret)
	}
	u.User = url.UserPassword(a.User, a.Secret)
	return u
}

// With returns a URL with other parameters, given as names and values. An empty value removes one.
func With(u *url.URL, pairs ...string) *url.URL {
	params := u.Query()
	for i := 0; i < len(pairs); i += 2 {
		if params.Set(pairs[i], pairs[i+1]); pairs[i+1] == "" {
			params.Del(pairs[i])
		}
	}
	changed := *u
	changed.RawQuery = params.Encode()
	return &changed
}

// WithoutTLS returns a URL without the TLS files.
func WithoutTLS(u *url.URL) *url.URL {
	return With(u, "tls_ca_file", "", "tls_cert_file", "", "tls_key_file", "")
}

// TryConnect is Connect for a test that expects an error.
func (s Scene) TryConnect(u *url.URL) (coord.Session, error) { return s.TryOpenURL(u.String()) }

// Connect opens a session at a URL.
func (s Scene) Connect(u *url.URL, opts ...coord.Option) coord.Session {
	s.Helper()
	return s.OpenURL(u.String(), opts...)
}

// Works checks that a session's lock is on the server, and that it hands over to a waiter.
func (s Scene) Works(session coord.Session) {
	s.Helper()
	first, err := session.Mutex(Path).Lock(s.Ctx)
	s.Must(err)
	s.HandOver(first, session)
}

// HandOver releases the hold on Path once a session waits behind it.
func (s Scene) HandOver(first coord.Hold, next coord.Session) {
	s.Helper()
	done := make(chan error, 1)
	go func() { done <- next.Mutex(Path).Do(s.Ctx, func(context.Context, coord.Hold) error { return nil }) }()
	s.AwaitLine(next.Mutex(Path), 2)
	entries, err := s.Server.Entries(s.Ctx, s.Namespace, Path)
	s.Must(err)
	if len(entries) != 2 || entries[0].Token != first.Token() {
		s.Fatalf("the server has the entries %v, want the holder's and a waiter's", entries)
	}
	s.Must(first.Release())
	s.Must(<-done)
}

// Denied checks that an error is a denial, and that neither it nor the log shows a secret.
func (s Scene) Denied(what string, err error, secret string) {
	s.Helper()
	if !errors.Is(err, coord.ErrDenied) || s.Ctx.Err() != nil {
		s.Errorf("%s: %v, want ErrDenied without retries", what, err)
	}
	s.Logf("%s: %v", what, err)
	fmt.Fprintf(s.Told, "%v\n%+[1]v\n", err)
	s.KeptSecret(secret)
}

// KeptSecret checks that no log, event or denial so far has shown a secret.
func (s Scene) KeptSecret(secret string) {
	s.Helper()
	const start = 20 // random, and the same however the rest is escaped
	if told := s.Told.String(); strings.Contains(told, secret[:start]) {
		s.Errorf("the secret %q appears in:\n%s", secret, told)
	}
}

// A Transcript collects logs, events and errors.
type Transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *Transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *Transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// File returns the name of a new file with a line of text.
func (s Scene) File(line string) string {
	name := filepath.Join(s.TempDir(), "secret")
	s.Must(os.WriteFile(name, []byte(line+"\n"), 0o600))
	return name
}

// FirstError opens a session and locks. Some servers look at credentials only then.
func (s Scene) FirstError(u *url.URL) error {
	session, err := s.TryConnect(u)
	if err == nil {
		_, err = session.Mutex(Path).Lock(s.Ctx)
	}
	return err
}

// Holder returns the one entry below a prefix.
func (s Scene) Holder(session coord.Session, prefix string) coord.EntryInfo {
	s.Helper()
	locks, err := session.Locks(s.Ctx, prefix)
	if s.Must(err); len(locks) != 1 || len(locks[0].Entries) != 1 {
		s.Fatalf("Locks: %+v, want one entry", locks)
	}
	return locks[0].Entries[0]
}
