package security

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

func TestMain(m *testing.M) { fixture.Main(m) }

const (
	patience = 60 * time.Second
	path     = "/jobs/billing"
)

// A scene is a fixture on a secure server, with all that its sessions have told.
type scene struct {
	*fixture.Fixture
	told *transcript
}

func newScene(tb testing.TB, kind testserver.Kind) scene {
	tb.Helper()
	return sceneOn(tb, testserver.SharedWith(tb, kind, testserver.Options{Secure: true, RaiseLimits: true}))
}

func sceneOn(tb testing.TB, server *testserver.Server) scene {
	f, told := fixture.New(tb, server, patience), new(transcript)
	f.Options = []coord.Option{
		// An error that is retried must outlast the test's patience.
		coord.WithConnectTimeout(2 * patience),
		coord.WithRetryPolicy(coord.RetryForever(50 * time.Millisecond)),
		coord.WithLogger(slog.New(slog.NewTextHandler(told, &slog.HandlerOptions{Level: slog.LevelDebug}))),
		coord.WithHook(func(_ context.Context, e coord.Event) { fmt.Fprintf(told, "%+v\n", e) }),
	}
	return scene{f, told}
}

// on runs a test on each of the kinds, beside other tests.
func on(t *testing.T, kinds []testserver.Kind, test func(scene)) {
	t.Parallel()
	fixture.OnEach(t, kinds, func(t *testing.T, kind testserver.Kind) {
		awaitTurn(t)
		test(newScene(t, kind))
	})
}

var underWay = make(chan struct{}, 6)

// awaitTurn bounds the tests under way. They are busy with handshakes, and Consul
// hangs up on one that takes five seconds.
func awaitTurn(t *testing.T) {
	underWay <- struct{}{}
	t.Cleanup(func() { <-underWay })
}

var allKinds = append(testserver.Kinds(), testserver.Etcd34)

func (s scene) kind() testserver.Kind { return s.Server.Kind() }

// url returns a URL with an account's credentials and the TLS files.
func (s scene) url(a account) *url.URL {
	c := s.Server.Credentials()
	u := &url.URL{Scheme: s.kind().Scheme(), Host: s.Server.Addr(), Path: s.Namespace}
	u = with(u, "tls_ca_file", c.CAFile, "tls_cert_file", c.CertFile, "tls_key_file", c.KeyFile)
	if a.user == "" {
		return with(u, "token", a.secret)
	}
	u.User = url.UserPassword(a.user, a.secret)
	return u
}

// with returns a URL with other parameters, given as names and values. An empty value removes one.
func with(u *url.URL, pairs ...string) *url.URL {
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

func withoutTLS(u *url.URL) *url.URL {
	return with(u, "tls_ca_file", "", "tls_cert_file", "", "tls_key_file", "")
}

func (s scene) tryOpen(u *url.URL) (coord.Session, error) { return s.TryOpenURL(u.String()) }

func (s scene) open(u *url.URL, opts ...coord.Option) coord.Session {
	s.Helper()
	return s.OpenURL(u.String(), opts...)
}

// works checks that a session's lock is on the server, and that it hands over to a waiter.
func (s scene) works(session coord.Session) {
	s.Helper()
	first, err := session.Mutex(path).Lock(s.Ctx)
	s.Must(err)
	s.handOver(first, session)
}

// handOver releases the hold on path once a session waits behind it.
func (s scene) handOver(first coord.Hold, next coord.Session) {
	s.Helper()
	done := make(chan error, 1)
	go func() { done <- next.Mutex(path).Do(s.Ctx, func(context.Context, coord.Hold) error { return nil }) }()
	s.AwaitLine(next.Mutex(path), 2)
	entries, err := s.Server.Entries(s.Ctx, s.Namespace, path)
	s.Must(err)
	if len(entries) != 2 || entries[0].Token != first.Token() {
		s.Fatalf("the server has the entries %v, want the holder's and a waiter's", entries)
	}
	s.Must(first.Release())
	s.Must(<-done)
}

// denied checks that an error is a denial, and that neither it nor the log shows a secret.
func (s scene) denied(what string, err error, secret string) {
	s.Helper()
	if !errors.Is(err, coord.ErrDenied) || s.Ctx.Err() != nil {
		s.Errorf("%s: %v, want ErrDenied without retries", what, err)
	}
	s.Logf("%s: %v", what, err)
	fmt.Fprintf(s.told, "%v\n%+[1]v\n", err)
	s.keptSecret(secret)
}

func (s scene) keptSecret(secret string) {
	s.Helper()
	const start = 20 // random, and the same however the rest is escaped
	if told := s.told.String(); strings.Contains(told, secret[:start]) {
		s.Errorf("the secret %q appears in:\n%s", secret, told)
	}
}

// A transcript collects logs, events and errors.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// file returns the name of a new file with a line of text.
func (s scene) file(line string) string {
	name := filepath.Join(s.TempDir(), "secret")
	s.Must(os.WriteFile(name, []byte(line+"\n"), 0o600))
	return name
}
