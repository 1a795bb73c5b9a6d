package testserver

import (
	"context"
	"fmt"
	"os/exec"
)

// Kind names a server product.
type Kind string

// The kinds of server.
const (
	ZooKeeper Kind = "zookeeper"
	Etcd      Kind = "etcd" // 3.7
	Etcd34    Kind = "etcd34"
	Consul    Kind = "consul"

	Postgres   Kind = "postgres"
	PgBouncer  Kind = "pgbouncer"  // in transaction mode, with PostgreSQL behind it
	Kubernetes Kind = "kubernetes" // an API server, with etcd behind it
)

// Kinds returns ZooKeeper, Etcd and Consul: the coordination services, which end leases themselves.
func Kinds() []Kind { return []Kind{ZooKeeper, Etcd, Consul} }

// String returns the kind's name, which suits a subtest.
func (k Kind) String() string { return string(k) }

// Scheme returns the URL scheme of the kind's backend.
func (k Kind) Scheme() string {
	return map[Kind]string{
		ZooKeeper: "zk", Etcd: "etcd", Etcd34: "etcd", Consul: "consul",
		Postgres: "postgres", PgBouncer: "postgres", Kubernetes: "kubernetes",
	}[k]
}

func (k Kind) isPostgres() bool { return k == Postgres || k == PgBouncer }

// hasAccount reports whether sessions need an account and a [Kind.Root], secure or not.
func (k Kind) hasAccount() bool { return k.isPostgres() || k == Kubernetes }

// behind returns the kind that keeps this one's data, if another does.
func (k Kind) behind() Kind { return map[Kind]Kind{PgBouncer: Postgres, Kubernetes: Etcd}[k] }

// Available returns an error that matches [ErrMissing] if the kind cannot be started here.
func (k Kind) Available() error {
	_, err := k.product()
	if err == nil && k.behind() != "" {
		return k.behind().Available()
	}
	return err
}

// product is what differs between kinds.
type product interface {
	// route puts proxies in front of the member's peer ports.
	route(m *Member, peers *peerNetwork) error
	// command writes the member's configuration and returns the command that runs it.
	command(m *Member) (*exec.Cmd, error)
	// probe fails unless the member serves clients, and reports whether it leads.
	probe(ctx context.Context, m *Member) (leads bool, err error)
	// secure turns authentication on in a new server, or makes the sessions' account.
	secure(ctx context.Context, s *Server) error

	entries(ctx context.Context, s *Server, namespace, path string) ([]Entry, error)
	deleteEntry(ctx context.Context, s *Server, e Entry) error
	expireSession(ctx context.Context, s *Server, e Entry) error
}

func (k Kind) product() (product, error) {
	switch k {
	case ZooKeeper:
		classpath, err := ZooKeeperClasspath.Find()
		if err != nil {
			return nil, err
		}
		java, err := Java.Find()
		return zooKeeper{java, classpath}, err
	case Etcd:
		binary, err := EtcdBinary.Find()
		return etcd{binary}, err
	case Etcd34:
		binary, err := Etcd34Binary.Find()
		return etcd{binary}, err
	case Consul:
		binary, err := ConsulBinary.Find()
		return consul{binary}, err
	case Postgres:
		binary, err := PostgresBinary.Find()
		return &postgres{binary: binary}, err
	case PgBouncer:
		binary, err := PgBouncerBinary.Find()
		return pgBouncer{binary: binary}, err
	case Kubernetes:
		binary, err := KubeAPIServer.Find()
		return kubernetes{binary}, err
	}
	return nil, fmt.Errorf("unknown kind of server %q", string(k))
}
