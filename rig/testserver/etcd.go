package testserver

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// EtcdTokenTTL is how long a secure etcd's tokens last, however much they are used.
const EtcdTokenTTL = 3 * time.Second

type etcd struct{ binary string }

func (etcd) route(m *Member, peers *peerNetwork) (err error) {
	m.peerAddr, err = peers.proxy(peerRoute{to: m, listen: local(0), target: local(m.peerPort)})
	return err
}

func (e etcd) command(m *Member) (*exec.Cmd, error) {
	s := m.server
	var cluster []string
	for _, peer := range s.members {
		cluster = append(cluster, peer.name()+"=http://"+peer.peerAddr)
	}
	// The shortest lease is 1.5 election timeouts, rounded up to a second.
	heartbeat := 20
	if s.options.Cluster {
		heartbeat = 60
	}
	clientURL := s.httpScheme() + "://" + m.Addr()
	args := []string{
		"--name=" + m.name(), "--data-dir=" + m.dataDir(), "--logger=zap",
		"--listen-client-urls=" + clientURL, "--advertise-client-urls=" + clientURL,
		"--listen-peer-urls=http://" + local(m.peerPort), "--initial-advertise-peer-urls=http://" + m.peerAddr,
		"--initial-cluster=" + strings.Join(cluster, ","), "--pre-vote",
		fmt.Sprint("--heartbeat-interval=", heartbeat), fmt.Sprint("--election-timeout=", 10*heartbeat),
	}
	if !s.options.Fsync {
		args = append(args, "--unsafe-no-fsync")
	}
	if c := s.credentials; s.options.Secure {
		args = append(args,
			"--client-cert-auth", "--trusted-ca-file="+c.CAFile, "--cert-file="+c.CertFile, "--key-file="+c.KeyFile,
			"--bcrypt-cost=4", fmt.Sprintf("--auth-token=jwt,priv-key=%s,sign-method=ES256,ttl=%v", c.KeyFile, EtcdTokenTTL))
	}
	return exec.Command(e.binary, append(args, s.options.Args...)...), nil
}

func (s *Server) httpScheme() string {
	if s.options.Secure {
		return "https"
	}
	return "http"
}

func (etcd) probe(ctx context.Context, m *Member) (bool, error) {
	config := m.server.EtcdConfig()
	config.Endpoints, config.Context = []string{m.Addr()}, ctx
	client, err := clientv3.New(config)
	if err != nil {
		return false, err
	}
	defer client.Close()
	if _, err := client.Get(clientv3.WithRequireLeader(ctx), "ready"); err != nil {
		return false, err
	}
	status, err := client.Status(ctx, m.Addr())
	if err != nil {
		return false, err
	}
	return status.Leader == status.Header.GetMemberId(), nil
}

func (etcd) secure(ctx context.Context, s *Server) error {
	return s.withEtcd(func(client *clientv3.Client) error {
		_, userErr := client.UserAdd(ctx, s.credentials.User, s.credentials.Password)
		_, roleErr := client.RoleAdd(ctx, "root")
		_, grantErr := client.UserGrantRole(ctx, s.credentials.User, "root")
		_, enableErr := client.AuthEnable(ctx)
		return errors.Join(userErr, roleErr, grantErr, enableErr)
	})
}

// EtcdConfig returns a silent stock client's settings. On a secure server it is
// the administrator by its certificate, since the client cannot replace an
// expired token on etcd 3.4.
func (s *Server) EtcdConfig() clientv3.Config {
	return clientv3.Config{
		Endpoints:   s.operatorAddrs(),
		DialTimeout: patience,
		Logger:      zap.NewNop(),
		TLS:         s.credentials.etcdRoot.Clone(),
	}
}

// EtcdClient returns a stock client made from [Server.EtcdConfig]. The caller must close it.
func (s *Server) EtcdClient() (*clientv3.Client, error) { return clientv3.New(s.EtcdConfig()) }

func (s *Server) withEtcd(use func(*clientv3.Client) error) error {
	client, err := s.EtcdClient()
	if err != nil {
		return err
	}
	defer client.Close()
	return use(client)
}

func (etcd) entries(ctx context.Context, s *Server, namespace, path string) (entries []Entry, err error) {
	prefix := namespace + path + "/"
	err = s.withEtcd(func(client *clientv3.Client) error {
		listing, err := client.Get(ctx, prefix, clientv3.WithPrefix())
		if err != nil {
			return err
		}
		for _, kv := range listing.Kvs {
			if key := string(kv.Key); kv.Lease != 0 && !strings.Contains(key[len(prefix):], "/") {
				entries = append(entries, Entry{key, uint64(kv.CreateRevision), strconv.FormatInt(kv.Lease, 16), kv.Value})
			}
		}
		return nil
	})
	return entries, err
}

func (etcd) deleteEntry(ctx context.Context, s *Server, e Entry) error {
	return s.withEtcd(func(client *clientv3.Client) error {
		_, err := client.Delete(ctx, e.Key)
		return err
	})
}

func (etcd) expireSession(ctx context.Context, s *Server, e Entry) error {
	lease, err := strconv.ParseInt(e.Session, 16, 64)
	if err != nil {
		return err
	}
	return s.withEtcd(func(client *clientv3.Client) error {
		_, err := client.Revoke(ctx, clientv3.LeaseID(lease))
		return err
	})
}
