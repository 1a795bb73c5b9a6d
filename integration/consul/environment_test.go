package consul

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func file(t *testing.T, content string) string {
	name := filepath.Join(t.TempDir(), "file")
	fixture.Must(t, os.WriteFile(name, []byte(content), 0o600))
	return name
}

func work(f *fixture.Fixture, url string) {
	f.Helper()
	session := f.OpenURL(url)
	hold, err := session.Mutex("/lock").Lock(f.Ctx)
	f.Must(err)
	f.AwaitLine(session.Mutex("/lock"), 1)
	f.Must(hold.Release())
	f.Must(session.Close())
}

func TestOtherVariablesHaveNoEffect(t *testing.T) {
	for name, value := range map[string]string{
		"CONSUL_NAMESPACE": "default",
		"CONSUL_PARTITION": "default",
		"CONSUL_HTTP_ADDR": "unknown://nowhere.invalid",
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, testserver.Shared(t, testserver.Consul))
			t.Setenv(name, value)
			s.stage(func(_ http.ResponseWriter, r *http.Request) bool {
				if query := r.URL.Query(); query.Has("ns") || query.Has("partition") || r.Header.Get("X-Consul-Token") != "" {
					t.Errorf("a request is %s, with %v", r.URL, r.Header)
				}
				return false
			})
			work(s.Fixture, s.relayURL())
		})
	}
}

func TestCredentialsComeFromTheURLFirst(t *testing.T) {
	const token, tokenFile, auth = "CONSUL_HTTP_TOKEN", "CONSUL_HTTP_TOKEN_FILE", "CONSUL_HTTP_AUTH"
	for name, c := range map[string]struct {
		env         map[string]string
		user, param string
		want        string
	}{
		"variables":          {env: map[string]string{token: "env", auth: "u:p:q"}, want: "env u p:q"},
		"file":               {env: map[string]string{token: "env", tokenFile: file(t, "\ufefffile\r\n")}, want: "file"},
		"URL":                {env: map[string]string{tokenFile: "/missing", auth: "u:p"}, user: "v:w@", param: "token=url", want: "url v w"},
		"URL, as a variable": {env: map[string]string{token: "url", tokenFile: file(t, "file")}, param: "token=url", want: "url"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, testserver.Shared(t, testserver.Consul))
			for name, value := range c.env {
				t.Setenv(name, value)
			}
			s.stage(func(_ http.ResponseWriter, r *http.Request) bool {
				user, password, _ := r.BasicAuth()
				if got := strings.TrimSpace(r.Header.Get("X-Consul-Token") + " " + user + " " + password); got != c.want {
					t.Errorf("a request carries %q, want %q", got, c.want)
				}
				return false
			})
			work(s.Fixture, strings.Replace(s.relayURL(c.param), "://", "://"+c.user, 1))
		})
	}
}

func TestLargeTokenFileIsRefused(t *testing.T) {
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	name := file(t, "")
	s.Must(os.Truncate(name, 5<<20))
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", name)
	s.WantErr(fixture.ErrOf(s.TryOpenURL(s.URL())), coord.ErrInvalid, "CONSUL_HTTP_TOKEN_FILE names a file that is too large")
}

func TestTLSVariables(t *testing.T) {
	server := testserver.New(t, testserver.Consul, testserver.Options{Secure: true})
	c := server.Credentials()
	token, ca, cert, key := "token="+c.Token, "tls_ca_file="+c.CAFile, "tls_cert_file="+c.CertFile, "tls_key_file="+c.KeyFile

	t.Run("those that the URL overrides are not read", func(t *testing.T) {
		for _, name := range []string{"CONSUL_CACERT", "CONSUL_CAPATH", "CONSUL_CLIENT_CERT", "CONSUL_CLIENT_KEY"} {
			t.Setenv(name, "/missing")
		}
		f := fixture.New(t, server, patience)
		work(f, f.URL(token, ca, cert, key))
	})
	t.Run("a directory of authorities", func(t *testing.T) {
		f := fixture.New(t, server, patience)
		authority, err := os.ReadFile(c.CAFile)
		f.Must(err)
		t.Setenv("CONSUL_CAPATH", filepath.Dir(file(t, string(authority))))
		work(f, f.URL(token, cert, key))
	})
	t.Run("none turns verification off", func(t *testing.T) {
		t.Setenv("CONSUL_HTTP_SSL", "true")
		t.Setenv("CONSUL_HTTP_SSL_VERIFY", "false")
		t.Setenv("CONSUL_CLIENT_CERT", c.CertFile)
		t.Setenv("CONSUL_CLIENT_KEY", c.KeyFile)
		f := fixture.New(t, server, patience)
		f.WantErr(fixture.ErrOf(f.TryOpenURL(f.URL(token))), coord.ErrDenied)
	})
}
