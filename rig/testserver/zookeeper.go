package testserver

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
)

type zooKeeper struct{ java, classpath string }

func (zooKeeper) route(m *Member, peers *peerNetwork) (err error) {
	if m.peerAddr, err = peers.proxy(peerRoute{to: m, listen: local(0), target: local(m.peerPort)}); err != nil {
		return err
	}
	// A voter's greeting names its own address, and the receiver may call back
	// there. Naming the proxy instead keeps that call on the network.
	nameProxy := func(greeting []byte) {
		for _, peer := range m.server.members {
			if i := bytes.Index(greeting, []byte(local(peer.votePort))); i >= 0 {
				copy(greeting[i:], peer.voteAddr) // as long: both ports have five digits
			}
		}
	}
	port, err := m.server.ports.take(1)
	if err != nil {
		return err
	}
	m.voteAddr, err = peers.proxy(peerRoute{to: m, listen: local(port), target: local(m.votePort), edit: nameProxy})
	return err
}

func (z zooKeeper) command(m *Member) (*exec.Cmd, error) {
	options := m.server.options
	configFile := filepath.Join(m.dir, "zoo.cfg")
	err := errors.Join(
		os.WriteFile(configFile, []byte(strings.Join(z.config(m), "\n")), 0o600),
		os.WriteFile(filepath.Join(m.dataDir(), "myid"), []byte(strconv.Itoa(m.index+1)), 0o600),
	)
	args := []string{
		"-Xmx512m", "-XX:+UseSerialGC", "-XX:-UsePerfData",
		"-Dfile.encoding=UTF-8", // The server decodes passwords by the locale, which may be ASCII.
		"-Dzookeeper.admin.enableServer=false", "-Dzookeeper.jmx.log4j.disable=true",
		"-Dznode.container.checkIntervalMs=200",
		"-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
		"-Dorg.slf4j.simpleLogger.showThreadName=false", "-Dorg.slf4j.simpleLogger.showShortLogName=true",
	}
	if !options.Fsync {
		args = append(args, "-XX:TieredStopAtLevel=1", "-Dzookeeper.forceSync=no", "-Dzookeeper.preAllocSize=1024")
	}
	if options.Secure {
		args = append(args, "-Dzookeeper.DigestAuthenticationProvider.superDigest="+m.server.zooKeeperAdmin()[0].ID)
	}
	main := []string{"-cp", z.classpath, "org.apache.zookeeper.server.quorum.QuorumPeerMain", configFile}
	return exec.Command(z.java, slices.Concat(args, slices.DeleteFunc(slices.Clone(options.Args), isZooKeeperSetting), main)...), err
}

// isZooKeeperSetting tells a line for zoo.cfg from a flag for the JVM.
func isZooKeeperSetting(arg string) bool { return !strings.HasPrefix(arg, "-") }

func (zooKeeper) config(m *Member) []string {
	s := m.server
	tick := cmp.Or(s.options.Tick, 200*time.Millisecond)
	config := []string{
		"dataDir=" + filepath.ToSlash(m.dataDir()),
		fmt.Sprint("tickTime=", tick.Milliseconds()),
		"maxSessionTimeout=120000",
		"maxClientCnxns=0",
		"4lw.commands.whitelist=*",
	}
	for _, arg := range s.options.Args {
		if isZooKeeperSetting(arg) {
			config = append(config, arg)
		}
	}
	if s.options.Secure {
		config = append(config,
			fmt.Sprint("secureClientPort=", m.clientPort),
			"secureClientPortAddress="+loopback,
			"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
			"ssl.keyStore.location="+filepath.ToSlash(s.credentials.bundleFile),
			"ssl.trustStore.location="+filepath.ToSlash(s.credentials.CAFile))
	} else {
		config = append(config, fmt.Sprint("clientPort=", m.clientPort), "clientPortAddress="+loopback)
	}
	if !s.options.Cluster {
		return config
	}
	// A member that is cut off goes on answering clients for syncLimit ticks, here 5 s.
	limit := max(2, int(5*time.Second/tick))
	config = append(config, fmt.Sprint("initLimit=", limit), fmt.Sprint("syncLimit=", limit))
	for _, peer := range s.members {
		peerAddr, voteAddr := peer.peerAddr, peer.voteAddr
		if peer == m {
			peerAddr, voteAddr = local(m.peerPort), local(m.votePort)
		}
		config = append(config, fmt.Sprintf("server.%d=%s%s", peer.index+1, peerAddr, strings.TrimPrefix(voteAddr, loopback)))
	}
	return config
}

func (zooKeeper) probe(ctx context.Context, m *Member) (bool, error) {
	status, err := m.FourLetterWord(ctx, "srvr")
	if err != nil {
		return false, err
	}
	if !strings.Contains(status, "Mode: ") {
		return false, fmt.Errorf("srvr answered %q", status)
	}
	return !strings.Contains(status, "Mode: follower"), nil
}

// FourLetterWord returns a ZooKeeper member's answer to a command such as "mntr" or "wchs".
func (m *Member) FourLetterWord(ctx context.Context, word string) (string, error) {
	conn, err := m.server.dial(ctx, m.Addr())
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, word); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

// dial connects to a client port, with the context's deadline on the connection.
func (s *Server) dial(ctx context.Context, addr string) (conn net.Conn, err error) {
	if s.options.Secure {
		conn, err = (&tls.Dialer{Config: s.credentials.TLSConfig()}).DialContext(ctx, "tcp", addr)
	} else {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", addr)
	}
	if deadline, ok := ctx.Deadline(); ok && err == nil {
		_ = conn.SetDeadline(deadline) // fails only on a closed connection
	}
	return conn, err
}

func (zooKeeper) secure(ctx context.Context, s *Server) error {
	return s.withZooKeeper(ctx, func(conn *zk.Conn) error {
		_, err := conn.SetACL("/", s.zooKeeperAdmin(), -1)
		return err
	})
}

func (s *Server) zooKeeperAdmin() []zk.ACL {
	return zk.DigestACL(zk.PermAll, s.credentials.User, s.credentials.Password)
}

// ZooKeeperClient returns a stock client that has a session and, on a secure
// server, the administrator's credentials. The caller must close it.
func (s *Server) ZooKeeperClient(ctx context.Context) (*zk.Conn, error) {
	dial := func(_, addr string, _ time.Duration) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		return s.dial(ctx, addr) // the client sets deadlines of its own
	}
	const sessionTimeout = 30 * time.Second
	conn, events, err := zk.Connect(s.operatorAddrs(), sessionTimeout, zk.WithDialer(dial), zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for err == nil && conn.State() != zk.StateHasSession {
		select {
		case <-events:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err == nil && s.options.Secure {
		err = conn.AddAuth("digest", []byte(s.credentials.User+":"+s.credentials.Password))
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("connecting to ZooKeeper: %w", err)
	}
	return conn, nil
}

func (s *Server) withZooKeeper(ctx context.Context, use func(*zk.Conn) error) error {
	conn, err := s.ZooKeeperClient(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(conn)
}

func (zooKeeper) entries(ctx context.Context, s *Server, namespace, path string) (entries []Entry, err error) {
	// No sync is needed: a member has seen every write before the new session's own.
	err = s.withZooKeeper(ctx, func(conn *zk.Conn) error {
		names, _, err := conn.Children(namespace + path)
		if err != nil && !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		for _, name := range names {
			key := namespace + path + "/" + name
			data, stat, err := conn.Get(key)
			switch {
			case errors.Is(err, zk.ErrNoNode):
			case err != nil:
				return err
			case stat.EphemeralOwner != 0:
				entries = append(entries, Entry{key, uint64(stat.Czxid), strconv.FormatInt(stat.EphemeralOwner, 16), data})
			}
		}
		return nil
	})
	return entries, err
}

func (zooKeeper) deleteEntry(ctx context.Context, s *Server, e Entry) error {
	return s.withZooKeeper(ctx, func(conn *zk.Conn) error { return conn.Delete(e.Key, -1) })
}
