package consul

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { fixture.Main(m) }

const patience = time.Minute

// A rule may answer a request in the server's place, and reports whether it has.
type rule func(w http.ResponseWriter, r *http.Request) bool

// A scene is a fixture with a relay in front of its server.
type scene struct {
	*fixture.Fixture
	proxy *httputil.ReverseProxy
	addr  string
	rule  atomic.Pointer[rule]
}

func newScene(t *testing.T, server *testserver.Server) *scene {
	s := &scene{Fixture: fixture.New(t, server, patience)}
	s.Options = []coord.Option{
		coord.WithSessionTimeout(patience),
		// An error that is retried must outlast the test's patience.
		coord.WithConnectTimeout(2 * patience),
		coord.WithRetryPolicy(coord.RetryForever(10 * time.Millisecond)),
	}
	s.proxy = httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.Server.Addr()})
	s.proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if staged := s.rule.Load(); staged == nil || !(*staged)(w, r) {
			s.proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(relay.Close)
	s.addr = relay.Listener.Addr().String()
	return s
}

func (s *scene) stage(r rule) { s.rule.Store(&r) }
func (s *scene) unstage()     { s.rule.Store(nil) }

func (s *scene) relayURL(params ...string) string {
	return testserver.Consul.URL([]string{s.addr}, s.Namespace, params...)
}

// relayed opens a session through the relay.
func (s *scene) relayed(opts ...coord.Option) coord.Session {
	s.Helper()
	return s.OpenURL(s.relayURL(), opts...)
}

// answering gives one answer to the requests whose path starts with prefix.
func answering(prefix string, status int, body string) rule {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasPrefix(r.URL.Path, prefix) {
			return false
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
		return true
	}
}

// editing changes the server's answers to the requests whose path starts with prefix.
func (s *scene) editing(prefix string, edit func(header http.Header, body string) string) rule {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasPrefix(r.URL.Path, prefix) {
			return false
		}
		answer := httptest.NewRecorder()
		s.proxy.ServeHTTP(answer, r)
		maps.Copy(w.Header(), answer.Header())
		w.Header().Del("Content-Length")
		return answering("", answer.Code, edit(w.Header(), answer.Body.String()))(w, r)
	}
}

// times applies a rule to so many of the requests whose path starts with prefix.
func times(n int32, prefix string, staged rule) rule {
	var seen atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) bool {
		return strings.HasPrefix(r.URL.Path, prefix) && seen.Add(1) <= n && staged(w, r)
	}
}

// bodyOf leaves the body to be read again.
func bodyOf(r *http.Request) []byte {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return body
}
