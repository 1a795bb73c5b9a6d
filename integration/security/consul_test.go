package security

import (
	"net/url"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/backends/consul"
	"github.com/coord/coord/rig/testserver"
)

func TestConsulEnvironment(t *testing.T) {
	s := newScene(t, testserver.Consul)
	a, c := s.newAccount(), s.Server.Credentials()
	bare := &url.URL{Scheme: "consul", Host: s.Server.Addr(), Path: s.Namespace}
	t.Setenv("CONSUL_HTTP_SSL", "true")
	t.Setenv("CONSUL_CACERT", c.CAFile)
	t.Setenv("CONSUL_CLIENT_CERT", c.CertFile)
	t.Setenv("CONSUL_CLIENT_KEY", c.KeyFile)
	s.denied("no token", s.firstError(bare), a.secret)

	t.Setenv("CONSUL_HTTP_TOKEN", a.secret)
	s.works(s.open(bare))

	t.Setenv("CONSUL_HTTP_TOKEN", "")
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", s.file(a.secret))
	s.works(s.open(bare))

	const wrong = "a-token-that-consul-never-issued"
	s.denied("the URL's wrong token", s.firstError(with(bare, "token", wrong)), wrong)
	t.Setenv("CONSUL_TLS_SERVER_NAME", "other.invalid")
	s.denied("another server name", s.firstError(bare), a.secret)

	// The URL takes precedence.
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", s.file(wrong))
	s.works(s.open(with(bare, "token", a.secret, "tls_server_name", "localhost")))
}

func TestConsulFromClient(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Consul)
	config := s.Server.ConsulConfig()
	defer config.HttpClient.CloseIdleConnections()
	config.Token = s.newAccount().secret
	client, err := api.NewClient(config)
	s.Must(err)
	s.works(s.OpenDriver(consul.FromClient(client, consul.Options{})))
	s.works(s.OpenDriver(consul.FromClient(client, consul.Options{NativeLocks: true})))
}

// This needs a server of its own, on which nobody has registered the node.
func TestConsulSessionRights(t *testing.T) {
	t.Parallel()
	s := sceneOn(t, testserver.New(t, testserver.Consul, testserver.Options{Secure: true}))
	lacks := func(right string, a account, params ...string) {
		t.Helper()
		_, err := s.tryOpen(with(s.url(a), params...))
		if s.denied("without "+right, err, a.secret); err != nil && !strings.Contains(err.Error(), right) {
			t.Errorf("the error does not name %s: %v", right, err)
		}
	}
	sessionOnly := s.consulAccount(consulSessionRule)
	lacks("session:write", s.consulAccount(consulNodeRule))
	lacks("node:write", sessionOnly)

	lacks("session:write", sessionOnly, "agent_session", "true")
	admin, err := s.Server.ConsulClient()
	s.Must(err)
	agent, err := admin.Agent().NodeName()
	s.Must(err)
	onAgent := s.consulAccount(`session "` + agent + `" { policy = "write" }`)
	s.works(s.open(with(s.url(onAgent), "agent_session", "true")))

	// Once someone has registered the node, nobody needs the right to.
	s.works(s.open(s.url(s.newAccount())))
	s.works(s.open(s.url(sessionOnly)))
}
