package testserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

const loopback = "127.0.0.1"

// A Member is one server process, or a Consul client agent. It keeps its
// addresses and its data across restarts.
type Member struct {
	server *Server
	index  int
	dir    string

	clientPort int
	peerPort   int // replication
	votePort   int // ZooKeeper's elections and Consul's gossip

	// Where the other members find those two ports: at a proxy, if there is one.
	peerAddr, voteAddr string

	frozen atomic.Bool

	mu      sync.Mutex
	process *process
}

func (s *Server) newMember(index int) (*Member, error) {
	const portsEach = 3
	first, err := s.ports.take(portsEach)
	if err != nil {
		return nil, err
	}
	m := &Member{server: s, index: index, clientPort: first, peerPort: first + 1, votePort: first + 2}
	m.peerAddr, m.voteAddr = local(m.peerPort), local(m.votePort)
	m.dir = filepath.Join(s.dir, m.name())
	return m, os.Mkdir(m.dir, 0o700)
}

func local(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

func (m *Member) name() string    { return "member" + strconv.Itoa(m.index) }
func (m *Member) dataDir() string { return filepath.Join(m.dir, "data") }
func (m *Member) logFile() string { return filepath.Join(m.dir, "log") }
func (m *Member) isAgent() bool   { return m.index >= len(m.server.members) }

// String names the member in messages.
func (m *Member) String() string {
	return fmt.Sprintf("%s %s at %s", m.server.kind, m.name(), m.Addr())
}

// Addr returns the member's client address, as host:port.
func (m *Member) Addr() string { return local(m.clientPort) }

// URL is like [Server.URL] for this member alone.
func (m *Member) URL(namespace string, params ...string) string {
	return m.server.URLAt([]string{m.Addr()}, namespace, params...)
}

// Running reports whether the member's process is alive.
func (m *Member) Running() bool { return m.PID() != 0 }

// PID returns the id of the member's process, or 0 if it is down.
func (m *Member) PID() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.process.alive() {
		return 0
	}
	return m.process.Pid
}

// Start starts the member, if it is down, and calls [Member.AwaitReady].
func (m *Member) Start() error {
	if err := m.launch(); err != nil {
		return err
	}
	return m.AwaitReady()
}

func (m *Member) launch() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process.alive() {
		return nil
	}
	if err := os.MkdirAll(m.dataDir(), 0o700); err != nil {
		return err
	}
	cmd, err := m.server.product.command(m)
	if err != nil {
		return err
	}
	m.process, err = startProcess(cmd, m.logFile())
	return err
}

// AwaitReady waits until the member serves clients. A member that has no
// majority to join cannot, and need only be listening.
func (m *Member) AwaitReady() error {
	s := m.server
	err := await(func(ctx context.Context) error {
		if !m.Running() {
			return errExited
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", m.Addr())
		if err != nil {
			return err
		}
		_ = conn.Close()
		if m.isolated() || len(s.Store().connected()) <= len(s.Store().members)/2 {
			return nil
		}
		_, err = s.product.probe(ctx, m)
		return err
	})
	if err != nil {
		return fmt.Errorf("%s is not ready: %w", m, err)
	}
	return nil
}

// Kill ends the member as a crash would, and waits until it is gone.
func (m *Member) Kill() error {
	if pid := m.PID(); pid != 0 && m.server.kind == Postgres {
		defer removeSharedMemory(m.dataDir())
		if err := killChildren(pid); err != nil {
			return errors.Join(fmt.Errorf("ending %s: %w", m, err), m.end(os.Kill))
		}
	}
	return m.end(os.Kill)
}

// Stop asks the member to shut down, and waits until it is gone. A Consul
// client agent leaves the cluster, which deregisters its node.
func (m *Member) Stop() error {
	if m.server.kind == Postgres {
		return m.end(os.Interrupt) // After SIGTERM it would wait for its clients to leave.
	}
	return m.end(syscall.SIGTERM)
}

func (m *Member) end(signal os.Signal) error {
	m.mu.Lock()
	p := m.process
	m.mu.Unlock()
	if err := p.end(signal); err != nil {
		return fmt.Errorf("ending %s: %w", m, err)
	}
	m.frozen.Store(false)
	return nil
}

// Freeze suspends the member's processes, whose connections stay open. It needs Linux.
func (m *Member) Freeze() error { return m.setFrozen(true) }

// Thaw undoes [Member.Freeze] and calls [Member.AwaitReady].
func (m *Member) Thaw() error {
	if err := m.setFrozen(false); err != nil {
		return err
	}
	return m.AwaitReady()
}

func (m *Member) setFrozen(frozen bool) error {
	pid := m.PID()
	if pid == 0 {
		return fmt.Errorf("%s: %w", m, errExited)
	}
	m.frozen.Store(frozen)
	if frozen {
		return freeze(pid)
	}
	return thaw(pid)
}

// Restart kills the member and starts it again.
func (m *Member) Restart() error {
	if err := m.Kill(); err != nil {
		return err
	}
	return m.Start()
}

// Isolate silently stalls all replication, votes and forwarded requests
// between the member and its peers. Clients still reach it, and Consul's
// gossip goes on. It needs a cluster, and Linux.
func (m *Member) Isolate() error {
	if m.server.peers == nil || m.isAgent() {
		return fmt.Errorf("isolating %s: only members of a cluster on Linux: %w", m, errors.ErrUnsupported)
	}
	m.server.peers.setIsolated(m, true)
	return nil
}

// Heal undoes [Member.Isolate] and calls [Member.AwaitReady].
func (m *Member) Heal() error {
	m.server.peers.heal(m)
	return m.AwaitReady()
}

func (m *Member) connected() bool { return m.Running() && !m.isolated() && !m.frozen.Load() }

func (m *Member) isolated() bool { return m.server.peers != nil && m.server.peers.isIsolated(m) }

func (m *Member) logTail() string {
	const maxLines, maxWidth = 25, 300
	log, err := os.ReadFile(m.logFile())
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	lines = lines[max(0, len(lines)-maxLines):]
	for i, line := range lines {
		lines[i] = line[:min(len(line), maxWidth)]
	}
	return strings.Join(lines, "\n")
}
