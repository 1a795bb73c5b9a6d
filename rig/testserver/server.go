// Package testserver runs real ZooKeeper, etcd, Consul, PostgreSQL, PgBouncer and
// Kubernetes processes on loopback, for tests and benchmarks, and acts on them as
// an operator would.
//
// A test takes a server of its own from [New], or its package's from [Shared].
// A program without a [testing.TB] uses [Start]. The environment locates the
// executables (see [Program]); tests that lack one are skipped.
//
// On Linux, servers die with the process that started them and a cluster's
// members can be cut off from each other.
package testserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// patience bounds each wait for a server. It is generous because tests run on busy machines.
const patience = 60 * time.Second

// Options configure a server. The zero value is one fast member without
// authentication. Every server grants session timeouts from 1 s to 60 s.
type Options struct {
	// Cluster starts three members instead of one. PostgreSQL's are a primary and two
	// standbys, one of which must confirm each commit. Kubernetes gets two API
	// servers on three members of etcd.
	Cluster bool
	// Asynchronous lets PostgreSQL's primary commit without its standbys.
	Asynchronous bool
	// FakeClock prepares PostgreSQL for [Server.StepClock].
	FakeClock bool
	// Fsync makes writes wait for the disk and gives ZooKeeper its optimizing
	// compiler, as in production.
	Fsync bool
	// RaiseLimits lifts Consul's limit of 200 connections for each client
	// address. ZooKeeper's like limit is always off.
	RaiseLimits bool
	// Secure demands TLS with a client certificate and turns authentication
	// on: ZooKeeper's root is closed to all but the superuser, etcd issues
	// tokens that last [EtcdTokenTTL], and Consul's ACLs deny by default.
	// PostgreSQL and PgBouncer demand TLS and SCRAM, but no certificate. Kubernetes
	// is always secure. See [Server.Credentials].
	Secure bool
	// Tick is ZooKeeper's tickTime, 200 ms by default. No session is shorter than two ticks.
	Tick time.Duration
	// Args are added to each member's command line. On ZooKeeper those with a leading
	// dash go to the JVM, and the others to zoo.cfg. PostgreSQL's are lines of
	// postgresql.conf, such as "synchronous_commit=off", also behind PgBouncer.
	Args []string
}

// A Server is one running member or a cluster of three.
// Its methods and its members' are safe for concurrent use.
type Server struct {
	kind        Kind
	product     product
	options     Options
	ports       *portBlock
	dir         string
	credentials Credentials
	peers       *peerNetwork // nil unless members can be cut off
	members     []*Member
	behind      *Server // nil unless another server keeps the data

	mu     sync.Mutex
	agents []*Member

	closeOnce sync.Once
	closeErr  error
}

// booting lets few servers start at once. A start takes a second or more of the processor, so
// a package whose tests all began with one would starve the sessions of every other test.
var booting = make(chan struct{}, 2)

// Start starts a server and waits until every member serves clients. The caller must close it.
func Start(kind Kind, options Options) (*Server, error) {
	s, err := newServer(kind, options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kind, err)
	}
	if kind != Consul { // It spends its start waiting for an election.
		booting <- struct{}{}
		defer func() { <-booting }()
	}
	if err := s.boot(); err != nil {
		return nil, errors.Join(fmt.Errorf("starting %s: %w\n%s", kind, err, s.Log()), s.Close())
	}
	return s, nil
}

// newServer returns a server whose members are down and have no data.
func newServer(kind Kind, options Options) (*Server, error) {
	product, err := kind.product()
	if err != nil {
		return nil, err
	}
	ports, err := claimPorts()
	if err != nil {
		return nil, err
	}
	s := &Server{kind: kind, product: product, options: options, ports: ports}
	if err := s.prepare(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) prepare() (err error) {
	// Consul cannot be told to skip fsync, and on PostgreSQL that makes each restart
	// hold grants back. So they get a directory in memory.
	if s.dir, err = s.ports.makeDir((s.kind == Consul || s.kind == Postgres) && !s.options.Fsync); err != nil {
		return err
	}
	if err := s.prepareBehind(); err != nil {
		return err
	}
	if s.credentials, err = s.newCredentials(); err != nil {
		return err
	}
	for range s.size() {
		m, err := s.newMember(len(s.members))
		if err != nil {
			return err
		}
		s.members = append(s.members, m)
	}
	if s.size() == 1 || s.behind != nil || !canIsolate {
		return nil
	}
	s.peers = newPeerNetwork(s.everyone)
	for _, m := range s.members {
		if err := s.product.route(m, s.peers); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) prepareBehind() (err error) {
	switch {
	case s.kind == Kubernetes:
		s.behind, err = newServer(s.kind.behind(), Options{Cluster: s.options.Cluster, Fsync: s.options.Fsync})
	case s.kind == PgBouncer && s.options.Cluster:
		err = fmt.Errorf("a cluster: %w", errors.ErrUnsupported)
	case s.kind == PgBouncer:
		s.behind, err = newServer(s.kind.behind(), s.options)
	}
	return err
}

func (s *Server) size() int {
	switch {
	case !s.options.Cluster:
		return 1
	case s.kind == Kubernetes:
		return 2
	}
	return 3
}

// boot brings up members that have no data.
func (s *Server) boot() error {
	if s.behind != nil {
		if err := s.behind.boot(); err != nil {
			return err
		}
	}
	if err := s.StartAll(); err != nil || !s.options.Secure && !s.kind.hasAccount() {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return s.product.secure(ctx, s)
}

// Kind returns the server's kind.
func (s *Server) Kind() Kind { return s.kind }

// Members returns the server's members, without Consul client agents.
func (s *Server) Members() []*Member { return slices.Clone(s.members) }

// Behind returns PgBouncer's PostgreSQL or Kubernetes' etcd, and otherwise nil. What
// kills, starts, wipes or closes a whole server does the same to the one behind it.
func (s *Server) Behind() *Server { return s.behind }

// Store returns the server that keeps the data: the one behind, or else this one.
func (s *Server) Store() *Server { return cmp.Or(s.behind, s) }

// Addr returns the first member's client address, as host:port.
func (s *Server) Addr() string { return s.members[0].Addr() }

// Addrs returns every member's client address.
func (s *Server) Addrs() []string { return addrsOf(s.members) }

// KillAll kills every member. Their data stays.
func (s *Server) KillAll() error {
	var errs []error
	for _, m := range s.members {
		errs = append(errs, m.Kill())
	}
	if s.behind != nil {
		errs = append(errs, s.behind.KillAll())
	}
	return errors.Join(errs...)
}

// StartAll starts the members that are down, and waits until all that are not cut off serve clients.
func (s *Server) StartAll() error {
	if s.behind != nil {
		if err := s.behind.StartAll(); err != nil {
			return err
		}
	}
	for _, m := range s.members {
		if err := m.launch(); err != nil {
			return err
		}
	}
	for _, m := range s.members {
		if err := m.AwaitReady(); err != nil {
			return err
		}
	}
	return nil
}

// Restart kills every member and starts them again with their data.
func (s *Server) Restart() error {
	if err := s.KillAll(); err != nil {
		return err
	}
	return s.StartAll()
}

// Wipe kills every member and starts them again, at the same addresses, with no data.
func (s *Server) Wipe() error {
	if err := s.KillAll(); err != nil {
		return err
	}
	for _, m := range s.Store().members {
		if err := os.RemoveAll(m.dataDir()); err != nil {
			return err
		}
	}
	return s.boot()
}

// Leader waits for a member that leads and is not cut off. PostgreSQL's primary
// leads, and so does any PgBouncer or API server that serves.
func (s *Server) Leader() (leader *Member, err error) {
	err = await(func(ctx context.Context) error {
		errs := []error{errors.New("no member leads")}
		for _, m := range s.connected() {
			leads, err := s.product.probe(ctx, m)
			if err == nil && leads {
				leader = m
				return nil
			}
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	})
	return leader, err
}

// Followers waits for a leader and returns the other members.
func (s *Server) Followers() ([]*Member, error) {
	leader, err := s.Leader()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(s.Members(), func(m *Member) bool { return m == leader }), nil
}

// Log returns the end of each member's output.
func (s *Server) Log() string {
	var log strings.Builder
	for _, m := range s.everyone() {
		fmt.Fprintf(&log, "--- log of %s ---\n%s\n", m, m.logTail())
	}
	if s.behind != nil {
		log.WriteString(s.behind.Log())
	}
	return log.String()
}

// Close kills the server and removes its data. It is safe to repeat.
func (s *Server) Close() error {
	s.closeOnce.Do(func() {
		var errs []error
		for _, m := range s.everyone() {
			errs = append(errs, m.Kill())
		}
		if s.peers != nil {
			s.peers.close()
		}
		if s.behind != nil {
			errs = append(errs, s.behind.Close())
		}
		s.closeErr = errors.Join(append(errs, os.RemoveAll(s.dir), s.ports.release())...)
	})
	return s.closeErr
}

// everyone returns the members and the client agents.
func (s *Server) everyone() []*Member {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Concat(s.members, s.agents)
}

// connected returns the members that run and are neither cut off nor frozen.
func (s *Server) connected() []*Member {
	return slices.DeleteFunc(s.Members(), func(m *Member) bool { return !m.connected() })
}

func addrsOf(members []*Member) []string {
	addrs := make([]string, len(members))
	for i, m := range members {
		addrs[i] = m.Addr()
	}
	return addrs
}

// errExited ends a wait that can no longer succeed.
var errExited = errors.New("the process is not running")

// await polls until the condition returns nil, and otherwise gives its last error.
func await(condition func(context.Context) error) error {
	const attemptTimeout, interval = 3 * time.Second, 25 * time.Millisecond
	for deadline := time.Now().Add(patience); ; time.Sleep(interval) {
		ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
		err := condition(ctx)
		cancel()
		if err == nil || errors.Is(err, errExited) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %v: %w", patience, err)
		}
	}
}
