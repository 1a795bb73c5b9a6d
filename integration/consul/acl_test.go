package consul

import (
	"net/url"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/backends/consul"
	"github.com/coord/coord/rig/secured"
	"github.com/coord/coord/rig/testserver"
)

func TestConsulEnvironment(t *testing.T) {
	s := secured.New(t, secured.Shared(t, testserver.Consul))
	a, c := s.NewAccount(), s.Server.Credentials()
	bare := &url.URL{Scheme: "consul", Host: s.Server.Addr(), Path: s.Namespace}
	t.Setenv("CONSUL_HTTP_SSL", "true")
	t.Setenv("CONSUL_CACERT", c.CAFile)
	t.Setenv("CONSUL_CLIENT_CERT", c.CertFile)
	t.Setenv("CONSUL_CLIENT_KEY", c.KeyFile)
	s.Denied("no token", s.FirstError(bare), a.Secret)

	t.Setenv("CONSUL_HTTP_TOKEN", a.Secret)
	s.Works(s.Connect(bare))

	t.Setenv("CONSUL_HTTP_TOKEN", "")
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", s.File(a.Secret))
	s.Works(s.Connect(bare))

	const wrong = "a-token-that-consul-never-issued"
	s.Denied("the URL's wrong token", s.FirstError(secured.With(bare, "token", wrong)), wrong)
	t.Setenv("CONSUL_TLS_SERVER_NAME", "other.invalid")
	s.Denied("another server name", s.FirstError(bare), a.Secret)

	// The URL takes precedence.
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", s.File(wrong))
	s.Works(s.Connect(secured.With(bare, "token", a.Secret, "tls_server_name", "localhost")))
}

func TestConsulFromClient(t *testing.T) {
	t.Parallel()
	s := secured.New(t, secured.Shared(t, testserver.Consul))
	config := s.Server.ConsulConfig()
	defer config.HttpClient.CloseIdleConnections()
	config.Token = s.NewAccount().Secret
	client, err := api.NewClient(config)
	s.Must(err)
	s.Works(s.OpenDriver(consul.FromClient(client, consul.Options{})))
	s.Works(s.OpenDriver(consul.FromClient(client, consul.Options{NativeLocks: true})))
}

// This needs a server of its own, on which nobody has registered the node.
func TestConsulSessionRights(t *testing.T) {
	t.Parallel()
	s := secured.New(t, testserver.New(t, testserver.Consul, testserver.Options{Secure: true}))
	lacks := func(right string, a secured.Account, params ...string) {
		t.Helper()
		_, err := s.TryConnect(secured.With(s.URLOf(a), params...))
		if s.Denied("without "+right, err, a.Secret); err != nil && !strings.Contains(err.Error(), right) {
			t.Errorf("the error does not name %s: %v", right, err)
		}
	}
	sessionOnly := s.ConsulAccount(secured.ConsulSessionRule)
	lacks("session:write", s.ConsulAccount(secured.ConsulNodeRule))
	lacks("node:write", sessionOnly)

	lacks("session:write", sessionOnly, "agent_session", "true")
	admin := s.ConsulClient()
	agent, err := admin.Agent().NodeName()
	s.Must(err)
	onAgent := s.ConsulAccount(`session "` + agent + `" { policy = "write" }`)
	s.Works(s.Connect(secured.With(s.URLOf(onAgent), "agent_session", "true")))

	// Once someone has registered the node, nobody needs the right to.
	s.Works(s.Connect(s.URLOf(s.NewAccount())))
	s.Works(s.Connect(s.URLOf(sessionOnly)))
}
