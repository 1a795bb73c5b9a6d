package consul

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

// bare connects the driver alone, through the relay.
func (s *scene) bare() driver.Conn {
	h := harness.Server(s.Server)
	h.Config.Hosts, h.Config.Namespace, h.Config.SessionTimeout = []string{s.addr}, s.Namespace, patience
	conn, err := h.Driver.Connect(h.Config)
	s.Must(err)
	s.Cleanup(func() { s.Must(conn.Close()) })
	return conn
}

func replacing(pattern, with string) func(http.Header, string) string {
	return func(_ http.Header, body string) string {
		return regexp.MustCompile(pattern).ReplaceAllString(body, with)
	}
}

func setting(name, value string) func(http.Header, string) string {
	return func(header http.Header, body string) string {
		header.Set(name, value)
		return body
	}
}

func TestSessionIDMustBeConsuls(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	for _, answer := range []string{`{}`, `{"ID":"a.b"}`} {
		s.stage(answering("/v1/session/create", http.StatusOK, answer))
		s.WantErr(fixture.ErrOf(s.bare().OpenLease(s.Ctx, func(error) {})), coord.ErrUnavailable, "session's id")
	}
}

func TestShorterTTLIsRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	s.stage(s.editing("/v1/session/", replacing(`"TTL":"[^"]*"`, `"TTL":"1s"`)))
	s.WantErr(fixture.ErrOf(s.TryOpenURL(s.relayURL())), coord.ErrRefused, "TTL")

	s.stage(s.editing("/v1/session/", replacing(`"TTL":"[^"]*"`, `"TTL":"2h"`)))
	if timeout := s.relayed().Timeout(); timeout != patience {
		t.Errorf("a longer TTL has made the timeout %v", timeout)
	}
}

// Consul ignores a body of unknown length, and then makes a session that never expires.
func TestSessionWithoutItsSettingsIsRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	s.stage(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/v1/session/create" {
			r.ContentLength = -1
		}
		return false
	})
	s.WantErr(fixture.ErrOf(s.TryOpenURL(s.relayURL())), coord.ErrRefused, "TTL")
}

// None of these may extend a lease, or end it.
func TestDoubtfulRenewal(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	const renew, info = "/v1/session/renew/", "/v1/session/info/"
	other := replacing(`"ID":"[^"]*"`, `"ID":"11111111-1111-1111-1111-111111111111"`)
	lease, err := s.bare().OpenLease(s.Ctx, func(error) {})
	s.Must(err)
	for name, staged := range map[string]rule{
		"nothing is renewed":           answering(renew, http.StatusOK, "[]"),
		"another session is renewed":   s.editing(renew, other),
		"another session is read":      s.editing(info, other),
		"a proxy knows of no sessions": answering(info, http.StatusOK, "[]"),
		"a cache answers":              s.editing(info, setting("Age", "3")),
		"a follower answers":           s.editing(info, setting("X-Consul-LastContact", "40")),
	} {
		s.stage(staged)
		if _, err := lease.Renew(s.Ctx); !errors.Is(err, coord.ErrUnavailable) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	s.unstage()
	s.Must(fixture.ErrOf(lease.Renew(s.Ctx)))
}

func TestStaleReadIsNoAnswer(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	nodes := s.relayed(coord.WithRetryPolicy(coord.RetryNTimes(0, time.Millisecond))).Nodes()
	s.Must(fixture.ErrOf(nodes.Create(s.Ctx, "/node", nil)))
	for name, value := range map[string]string{"Age": "3", "X-Cache": "HIT", "X-Consul-LastContact": "40"} {
		s.stage(s.editing("/v1/kv/", setting(name, value)))
		s.WantErr(fixture.ErrOf(nodes.Get(s.Ctx, "/node")), coord.ErrUnavailable, "cache or a follower")
	}

	s.stage(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet && r.Header.Get("Cache-Control") != "no-cache" {
			t.Errorf("a cache may answer %s", r.URL.Path)
		}
		return false
	})
	s.Must(fixture.ErrOf(nodes.Get(s.Ctx, "/node")))
}

// wantPaced runs a call that cannot end, until a rule has answered it a number of
// times. A busy machine only makes that take longer.
func (s *scene) wantPaced(staged rule, call func(context.Context)) {
	s.Helper()
	const rounds, least = 40, 2500 * time.Millisecond
	var count atomic.Int32
	var began atomic.Pointer[time.Time]
	took := make(chan time.Duration, 1)
	s.stage(func(w http.ResponseWriter, r *http.Request) bool {
		now := time.Now()
		if !staged(w, r) {
			return false
		}
		if began.CompareAndSwap(nil, &now); count.Add(1) == rounds {
			took <- time.Since(*began.Load())
		}
		return true
	})
	defer s.unstage()
	ctx, cancel := context.WithCancel(s.Ctx)
	defer cancel()
	s.Go(func() { call(ctx) })
	if d := fixture.Receive(s.Fixture, took, "the requests"); d < least {
		s.Errorf("%d requests in %v", rounds, d)
	}
}

func TestQueryThatDoesNotBlockIsPaced(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(http.Header, string) string{
		"same index":  func(_ http.Header, body string) string { return body },
		"lower index": setting("X-Consul-Index", "1"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.Consul))
			s.Must(fixture.ErrOf(s.Open().Mutex("/lock").Lock(s.Ctx)))
			waiter := s.relayed().Mutex("/lock")
			s.wantPaced(func(w http.ResponseWriter, r *http.Request) bool {
				blocking := r.URL.Query().Has("index")
				r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "index=", "dropped=", 1)
				return blocking && s.editing("/v1/kv/", edit)(w, r)
			}, func(ctx context.Context) {
				if _, err := waiter.Lock(ctx); err == nil {
					t.Error("the waiter has acquired")
				}
			})
		})
	}
}

// Each check fails, though a read shows nothing to have changed.
func TestCompareAndSetIsPaced(t *testing.T) {
	t.Parallel()
	failing := func(step string) rule {
		return answering("/v1/txn", http.StatusConflict, `{"Errors":[{"OpIndex":`+step+`,"What":"key exists"}]}`)
	}
	t.Run("join", func(t *testing.T) {
		t.Parallel()
		s := newScene(t, testserver.Shared(t, testserver.Consul))
		mutex := s.relayed().Mutex("/lock")
		s.wantPaced(failing("0"), func(ctx context.Context) { _, _ = mutex.Lock(ctx) })
	})
	t.Run("native lock", func(t *testing.T) {
		t.Parallel()
		s := newScene(t, testserver.Shared(t, testserver.Consul))
		mutex := s.OpenURL(s.relayURL("native_locks=true")).Mutex("/lock")
		s.wantPaced(func(w http.ResponseWriter, r *http.Request) bool {
			return bytes.Contains(bodyOf(r), fmt.Append(nil, `"Flags":`, api.LockFlagValue)) && failing("1")(w, r)
		}, func(ctx context.Context) { _, _ = mutex.Lock(ctx) })
	})
	t.Run("native unlock", func(t *testing.T) {
		t.Parallel()
		s := newScene(t, testserver.Shared(t, testserver.Consul))
		hold, err := s.OpenURL(s.relayURL("native_locks=true")).Mutex("/lock").Lock(s.Ctx)
		s.Must(err)
		s.wantPaced(func(w http.ResponseWriter, r *http.Request) bool {
			return bytes.Contains(bodyOf(r), []byte(`"check-index"`)) && failing("0")(w, r)
		}, func(context.Context) { _ = hold.Release() })
	})
}
