package kubernetes

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord/driver"
)

const podToken = "the-secret"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A pod has a service account in a temporary directory, and a server that stands for its cluster.
type pod struct {
	*testing.T
	backend
	server *httptest.Server
}

func newPod(t *testing.T, handler http.HandlerFunc) pod {
	p := pod{t, backend{serviceAccount: t.TempDir()}, httptest.NewTLSServer(handler)}
	t.Cleanup(p.server.Close)
	host, port, _ := net.SplitHostPort(p.server.Listener.Addr().String())
	t.Setenv("KUBERNETES_SERVICE_HOST", host)
	t.Setenv("KUBERNETES_SERVICE_PORT", port)
	p.mount("ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})))
	p.mount("token", podToken)
	return p
}

func (p pod) mount(name, content string) {
	check(p.T, os.WriteFile(filepath.Join(p.serviceAccount, name), []byte(content), 0o600))
}

func (p pod) connect(cfg driver.Config) *client {
	cfg.Namespace, cfg.SessionTimeout = "/team", time.Minute
	c, err := p.Connect(cfg)
	check(p.T, err)
	p.Cleanup(func() { _ = c.Close() })
	return c.(*conn).api
}

// heard returns the credentials that a server with the handler echo was sent.
func (p pod) heard(c *client) string {
	answer, err := c.call(p.Context(), getting("name"))
	check(p.T, err)
	return string(answer)
}

func echo(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Authorization")) }

func TestPodUsesItsClusterAndFollowsItsToken(t *testing.T) {
	var revoked atomic.Bool
	p := newPod(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !strings.Contains(r.URL.Path, "/namespaces/team/leases/"):
			w.WriteHeader(http.StatusForbidden)
		case revoked.Load() && strings.HasSuffix(r.Header.Get("Authorization"), "second"):
			w.WriteHeader(http.StatusUnauthorized)
		}
		echo(w, r)
	})
	c := p.connect(driver.Config{})
	want := func(token, when string) {
		t.Helper()
		if got := p.heard(c); got != "Bearer "+token {
			t.Errorf("%s the server heard %q, want the token %q", when, got, token)
		}
	}
	want(podToken, "at first")

	p.mount("token", "second\n")
	for p.heard(c) != "Bearer second" { // The file is read again each second.
		time.Sleep(10 * time.Millisecond)
	}

	p.mount("token", "third")
	revoked.Store(true)
	want("third", "after a 401")
}

func TestPodFollowsItsAuthority(t *testing.T) {
	p := newPod(t, echo)
	right, err := os.ReadFile(filepath.Join(p.serviceAccount, "ca.crt"))
	check(t, err)
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	other, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	check(t, err)
	p.mount("ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: other})))
	c := p.connect(driver.Config{})
	if _, err := c.call(t.Context(), getting("name")); !errors.Is(err, driver.ErrDenied) {
		t.Errorf("with another authority the error is %v", err)
	}
	p.mount("ca.crt", string(right))
	p.heard(c)
}

func TestSecretComesBetweenTheURLAndThePod(t *testing.T) {
	p := newPod(t, echo)
	cfg := driver.Config{Secret: func(context.Context, string) (string, error) { return "asked", nil }}
	for _, want := range []string{"asked", "given"} {
		if got := p.heard(p.connect(cfg)); got != "Bearer "+want {
			t.Errorf("the server heard %q, want the token %q", got, want)
		}
		cfg.Params = map[string]string{"token": "given"}
	}
	if _, err := FromClient(p.server.Client(), p.server.URL, Options{Namespace: "team"}).Connect(cfg); err == nil {
		t.Error("a borrowed client took a function that it cannot use")
	}
}

// A server may keep a connection whose certificate it no longer accepts.
func TestDeniedCertificateIsReplacedOnANewConnection(t *testing.T) {
	var accepted, held atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.TLS.PeerCertificates[0].SerialNumber.Int64() != accepted.Load() {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	server.EnableHTTP2, server.TLS = true, &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	var certificates [2]tls.Certificate
	for i := range certificates {
		public, private, err := ed25519.GenerateKey(nil)
		check(t, err)
		der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{SerialNumber: big.NewInt(int64(i))}, &x509.Certificate{}, public, private)
		check(t, err)
		certificates[i] = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
	}
	p := pod{T: t, server: server}
	cfg := p.at()
	cfg.Files.TLS = func(current *tls.Config) { current.Certificates = []tls.Certificate{certificates[held.Load()]} }
	c := p.connect(cfg)
	p.heard(c)
	accepted.Store(1)
	held.Store(1)
	p.heard(c)
}

func TestDeniedTokenIsReplacedThoughTheCertificateMayBeNewToo(t *testing.T) {
	var current atomic.Value
	current.Store("first")
	p := newPod(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+current.Load().(string) {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	cfg := p.at()
	cfg.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new(tls.Certificate), nil }
	cfg.Secret = func(context.Context, string) (string, error) { return current.Load().(string), nil }
	c := p.connect(cfg)
	p.heard(c)
	c.route.Current(c.ctx).pool.first.Store(&login{at: time.Now().Add(-time.Hour)})
	current.Store("second")
	p.heard(c)
}

func (p pod) at(hosts ...string) driver.Config {
	roots := x509.NewCertPool()
	roots.AddCert(p.server.Certificate())
	return driver.Config{Hosts: append(hosts, p.server.Listener.Addr().String()), TLS: &tls.Config{RootCAs: roots}}
}

func TestPodsTokenGoesToNoHostOfAURL(t *testing.T) {
	p := newPod(t, echo)
	if got := p.heard(p.connect(p.at())); got != "" {
		t.Errorf("the server heard %q", got)
	}
}

func TestHostThatCannotBeUsedIsPassedOver(t *testing.T) {
	p := newPod(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"metadata":{"name":%q,"resourceVersion":"1"}}`, markerName)
	})
	plain := httptest.NewServer(http.NotFoundHandler())
	defer plain.Close()
	p.heard(p.connect(p.at(plain.Listener.Addr().String())))
}

func TestRefusals(t *testing.T) {
	const absent = `{"kind":"Status","details":{"kind":"leases","name":"name"}}`
	for name, c := range map[string]struct {
		code int
		body string
		want error // nil for an unknown outcome
	}{
		"absent":              {404, absent, errAbsent},
		"another absent":      {404, strings.Replace(absent, `"name"}`, `"other"}`, 1), driver.ErrRefused},
		"a proxy's not found": {404, "no route for Bearer " + podToken, driver.ErrRefused},
		"conflict":            {409, `{"kind":"Status"}`, errConflict},
		"redirect":            {307, "", driver.ErrRefused},
		"unauthorized":        {401, "bad token " + podToken, driver.ErrDenied},
		"invalid":             {422, `{"kind":"Status"}`, driver.ErrRefused},
		"too many requests":   {429, "", driver.ErrUnavailable},
		"internal error":      {500, `{"kind":"Status"}`, nil},
		"gateway timeout":     {504, "", nil},
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int32
			p := newPod(t, func(w http.ResponseWriter, _ *http.Request) {
				requests.Add(1)
				w.Header().Set("Location", "/elsewhere")
				w.WriteHeader(c.code)
				fmt.Fprint(w, c.body)
			})
			_, err := p.connect(driver.Config{}).call(t.Context(), patching("name", object{}))
			switch {
			case err == nil || requests.Load() != 1 || strings.Contains(err.Error(), podToken):
				t.Errorf("after %d requests the error is %v", requests.Load(), err)
			case c.want != nil && !errors.Is(err, c.want):
				t.Errorf("got the error %v, want %v", err, c.want)
			case c.want == nil && (overtaken(err) || errors.Is(err, driver.ErrRefused) || errors.Is(err, driver.ErrUnavailable)):
				t.Errorf("the error %v leaves no doubt", err)
			}
		})
	}
}

func TestDenialJustAfterAnOutageIsDoubted(t *testing.T) {
	var up atomic.Bool
	p := newPod(t, func(w http.ResponseWriter, _ *http.Request) {
		if !up.Swap(true) {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusForbidden)
	})
	c := p.connect(driver.Config{})
	for _, want := range []error{driver.ErrUnavailable, driver.ErrUnavailable, driver.ErrDenied} {
		if errors.Is(want, driver.ErrDenied) {
			c.downAt[0] = time.Now().Add(-warmUp)
		}
		if _, err := c.call(t.Context(), getting("name")); !errors.Is(err, want) {
			t.Errorf("got the error %v, want %v", err, want)
		}
	}
}

func TestBadSettings(t *testing.T) {
	p := newPod(t, echo)
	params := func(pairs ...string) driver.Config {
		cfg := driver.Config{Namespace: "/team", Params: map[string]string{}}
		for _, pair := range pairs {
			name, value, _ := strings.Cut(pair, "=")
			cfg.Params[name] = value
		}
		return cfg
	}
	refused := func(d driver.Driver, cfg driver.Config, says string) {
		t.Helper()
		if _, err := d.Connect(cfg); err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), podToken) {
			t.Errorf("got the error %v, want one that says %q", err, says)
		}
	}
	refused(p, driver.Config{Namespace: "/Team_A"}, "cannot be a Kubernetes namespace")
	refused(p, driver.Config{Namespace: "/team", User: "me", Password: podToken}, "no users or passwords")
	refused(p, params("tokn="+podToken), "unknown URL parameter")
	refused(p, params("token="), "has no value")
	refused(p, params("token=Bearer "+podToken), "not one word")
	refused(p, params("token="+podToken, "token_file=file"), "together")
	refused(p, params("token_file="+filepath.Join(t.TempDir(), "missing")), "cannot be read")
	refused(p, params("native_locks=perhaps"), "true or false")
	refused(backend{serviceAccount: t.TempDir()}, params(), "automountServiceAccountToken")
	refused(FromClient(nil, p.server.URL, Options{Namespace: "team"}), driver.Config{}, "nil")
	refused(FromClient(p.server.Client(), p.server.URL, Options{}), driver.Config{}, "cannot be a Kubernetes namespace")
	refused(FromClient(p.server.Client(), "https://me:"+podToken+"@127.0.0.1", Options{Namespace: "team"}), driver.Config{}, "not of the form")
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	refused(p, params(), "not a pod")
}
