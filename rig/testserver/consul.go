package testserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"
)

type consul struct{ binary string }

// route puts the proxy on another loopback address, because Consul can
// advertise another host but not another port.
func (consul) route(m *Member, peers *peerNetwork) (err error) {
	const advertised = "127.0.0.2"
	m.voteAddr = net.JoinHostPort(advertised, strconv.Itoa(m.votePort))
	listen := net.JoinHostPort(advertised, strconv.Itoa(m.peerPort))
	m.peerAddr, err = peers.proxy(peerRoute{to: m, listen: listen, target: local(m.peerPort)})
	return err
}

func (c consul) command(m *Member) (*exec.Cmd, error) {
	configFile := filepath.Join(m.dir, "consul.hcl")
	err := os.WriteFile(configFile, []byte(strings.Join(c.config(m), "\n")), 0o600)
	return exec.Command(c.binary, append([]string{"agent", "-config-file=" + configFile}, m.server.options.Args...)...), err
}

func (consul) config(m *Member) []string {
	s := m.server
	advertised, _, _ := strings.Cut(m.voteAddr, ":")
	httpPort, httpsPort := m.clientPort, -1
	if s.options.Secure {
		httpPort, httpsPort = httpsPort, httpPort
	}
	config := []string{
		fmt.Sprintf("node_name = %q", m.name()),
		fmt.Sprintf("data_dir = %q", m.dataDir()),
		fmt.Sprintf("bind_addr = %q client_addr = %[1]q", loopback),
		fmt.Sprintf("advertise_addr = %q serf_lan = %[1]q", advertised),
		fmt.Sprintf("ports { http = %d https = %d server = %d serf_lan = %d serf_wan = -1 dns = -1 grpc = -1 }",
			httpPort, httpsPort, m.peerPort, m.votePort),
		`disable_update_check = true disable_coordinates = true session_ttl_min = "1s"`,
		`performance { raft_multiplier = 1 leave_drain_time = "10ms" }`,
	}
	if !m.isAgent() {
		config = append(config,
			fmt.Sprintf("server = true bootstrap_expect = %d", len(s.members)),
			"autopilot { cleanup_dead_servers = false }")
	}
	if m.isAgent() || s.options.Cluster {
		var peers []string
		for _, peer := range s.members {
			if peer != m {
				peers = append(peers, strconv.Quote(peer.voteAddr))
			}
		}
		config = append(config, fmt.Sprintf(`retry_join = [%s] retry_interval = "200ms"`, strings.Join(peers, ", ")))
	}
	if s.options.RaiseLimits {
		config = append(config, "limits { http_max_conns_per_client = 10000 }")
	}
	if c := s.credentials; s.options.Secure {
		config = append(config,
			fmt.Sprintf("verify_incoming_https = true ca_file = %q cert_file = %q key_file = %q", c.CAFile, c.CertFile, c.KeyFile),
			`primary_datacenter = "dc1"`,
			fmt.Sprintf(`acl { enabled = true default_policy = "deny" tokens { master = %q agent = %[1]q } }`, c.Token))
	}
	return config
}

// probe makes a session, since a leader is visible before the member's node is registered.
func (consul) probe(ctx context.Context, m *Member) (bool, error) {
	client, err := m.ConsulClient()
	if err != nil {
		return false, err
	}
	write := new(api.WriteOptions).WithContext(ctx)
	id, _, err := client.Session().Create(&api.SessionEntry{TTL: "10s"}, write)
	if err != nil {
		return false, err
	}
	if _, err := client.Session().Destroy(id, write); err != nil {
		return false, err
	}
	leader, err := client.Status().LeaderWithQueryOptions(new(api.QueryOptions).WithContext(ctx))
	return leader == m.peerAddr, err
}

// secure only waits: the configuration turns ACLs on, but a new server starts with the legacy kind.
func (consul) secure(_ context.Context, s *Server) error {
	client, err := s.ConsulClient()
	if err != nil {
		return err
	}
	return await(func(ctx context.Context) error {
		_, _, err := client.ACL().TokenReadSelf(new(api.QueryOptions).WithContext(ctx))
		return err
	})
}

// StartAgent adds a client agent to a Consul server. It is closed with the server.
func (s *Server) StartAgent() (*Member, error) {
	if s.kind != Consul {
		return nil, fmt.Errorf("%s has no client agents: %w", s.kind, errors.ErrUnsupported)
	}
	s.mu.Lock()
	agent, err := s.newMember(len(s.members) + len(s.agents))
	if err == nil {
		s.agents = append(s.agents, agent)
	}
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return agent, agent.Start()
}

// ConsulConfig returns a stock client's settings, with the management token on a secure server.
func (s *Server) ConsulConfig() *api.Config { return s.consulConfig(s.operatorAddrs()[0]) }

func (s *Server) consulConfig(addr string) *api.Config {
	transport := &http.Transport{TLSClientConfig: s.credentials.TLSConfig()}
	return &api.Config{Address: addr, Scheme: s.httpScheme(), Token: s.credentials.Token, HttpClient: &http.Client{Transport: transport}}
}

// ConsulClient returns a stock client that keeps no idle connections and so
// needs no closing. To measure speed, make one from [Server.ConsulConfig].
func (s *Server) ConsulClient() (*api.Client, error) { return s.consulClient(s.operatorAddrs()[0]) }

// ConsulClient is like [Server.ConsulClient] for this member or agent.
func (m *Member) ConsulClient() (*api.Client, error) { return m.server.consulClient(m.Addr()) }

func (s *Server) consulClient(addr string) (*api.Client, error) {
	config := s.consulConfig(addr)
	config.HttpClient.Transport = &http.Transport{TLSClientConfig: s.credentials.TLSConfig(), DisableKeepAlives: true}
	return api.NewClient(config)
}

func (consul) entries(ctx context.Context, s *Server, namespace, path string) ([]Entry, error) {
	client, err := s.ConsulClient()
	if err != nil {
		return nil, err
	}
	prefix := strings.TrimPrefix(namespace+"/_coord/lines"+path+"/_coord/", "/")
	pairs, _, err := client.KV().List(prefix, (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
	var entries []Entry
	for _, pair := range pairs {
		if pair.Session != "" && !strings.Contains(pair.Key[len(prefix):], "/") {
			entries = append(entries, Entry{pair.Key, pair.CreateIndex, pair.Session, pair.Value})
		}
	}
	return entries, err
}

func (consul) deleteEntry(ctx context.Context, s *Server, e Entry) error {
	client, err := s.ConsulClient()
	if err == nil {
		_, err = client.KV().Delete(e.Key, new(api.WriteOptions).WithContext(ctx))
	}
	return err
}

func (consul) expireSession(ctx context.Context, s *Server, e Entry) error {
	client, err := s.ConsulClient()
	if err == nil {
		_, err = client.Session().Destroy(e.Session, new(api.WriteOptions).WithContext(ctx))
	}
	return err
}
