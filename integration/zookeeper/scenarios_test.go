package zookeeper

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// These are situations that Curator's tests cover, or that its bugs arose in.

// lasting sessions outlive a busy machine's delays, and retry until the test's patience ends.
var lasting = []coord.Option{
	coord.WithSessionTimeout(30 * time.Second),
	coord.WithConnectTimeout(patience),
	coord.WithRetryPolicy(coord.RetryForever(20 * time.Millisecond)),
}

// makePath creates the lock's path as ordinary nodes, which are never reaped.
func (s scene) makePath(client *zk.Conn) {
	s.Helper()
	for _, p := range []string{"", "/jobs", path} {
		s.Must(fixture.ErrOf(client.Create(s.Namespace+p, nil, 0, anyone)))
	}
}

func (s scene) awaitIDs(witness coord.Session, ids ...string) {
	s.Helper()
	fixture.AwaitEqual(s.Fixture, "the line", fmt.Sprintf("%q", ids), func() string {
		line, err := witness.Election(path).Participants(s.Ctx)
		s.Must(err)
		var got []string
		for _, p := range line {
			got = append(got, p.ID)
		}
		return fmt.Sprintf("%q", got)
	})
}

func leadUntilDeposed(ctx context.Context, _ coord.Hold) { <-ctx.Done() }

// ContainerCleanup; and 91d65037, where watches leaked. Curator's only token, the
// sequence number, starts again once the path has been reaped.
func TestContainersAndWatchesGoButTokensRise(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	sessions := []coord.Session{s.Open(lasting...), s.Open(lasting...)}
	var parties []fixture.Party
	for i := range 10 {
		parties = append(parties, s.Ours(sessions[i%2].Mutex(path).Lock))
	}
	s.Compete(1, parties...)
	before := s.Lock(sessions[0], path)
	s.Must(before.Release())

	client := s.ZooKeeperClient()
	s.Eventually("the namespace to be reaped", func() bool {
		_, _, err := client.Children(s.Namespace)
		return errors.Is(err, zk.ErrNoNode)
	})
	watches, err := s.Server.Members()[0].FourLetterWord(s.Ctx, "wchp")
	s.Must(err)
	if strings.Contains(watches, s.Namespace+"/") {
		t.Errorf("watches are left in %s:\n%s", s.Namespace, watches)
	}
	if s.Lock(sessions[1], path).Token() <= before.Token() {
		t.Error("the token has not risen")
	}
}

// In Curator, these block a lock or make getLeader throw.
func TestStrangeChildrenBlockNobody(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	client := s.ZooKeeperClient()
	s.makePath(client)
	create := func(name string, flags int32) string {
		made, err := client.Create(s.Namespace+path+"/"+name, nil, flags, anyone)
		s.Must(err)
		return made
	}
	for _, name := range []string{"0", ".x", "-x", "0000000000", "x-lock-"} {
		create(name, 0)
	}
	nullData := create("_c_367cd829-fc40-415d-8969-d1c9c2733422-latch-", zk.FlagEphemeralSequential)
	latch, err := coord.NewLeaderLatch(s.Open(lasting...), path, coord.LatchConfig{ID: "a"})
	s.Must(err)
	s.awaitIDs(s.Open(lasting...), "", "a")
	s.Must(client.Delete(nullData, -1))
	s.Must(fixture.ErrOf(latch.Await(s.Ctx)))
}

// Curator's latch only logs this, and stalls.
func TestCandidatesThatMayNotJoinSaySo(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	s.Options = lasting
	client, session := s.ZooKeeperClient(), s.Open(coord.WithConnectTimeout(5*time.Second))
	s.makePath(client)
	s.Must(fixture.ErrOf(client.SetACL(s.Namespace+path, zk.WorldACL(zk.PermRead), -1)))
	latch, err := coord.NewLeaderLatch(session, path, coord.LatchConfig{})
	s.Must(err)
	selector, err := coord.NewLeaderSelector(session, path, coord.SelectorConfig{AutoRequeue: true, Lead: leadUntilDeposed})
	s.Must(err)
	s.WantErr(fixture.ErrOf(latch.Await(s.Ctx)), coord.ErrDenied)
	fixture.Receive(s.Fixture, selector.Done(), "the selector to stop")
	s.WantErr(selector.Close(), coord.ErrDenied)
}

// GetChildrenHitsNoNode, KillServerThenCloseShouldElectNewLeader
func TestCandidatesRebuildThePathOnAnEmptyServer(t *testing.T) {
	t.Parallel()
	// After a wipe, sessions stay out of line for the longest timeout that the server grants.
	s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{Args: []string{"maxSessionTimeout=3000"}}))
	s.Options = append(slices.Clone(lasting), coord.WithSessionTimeout(3*time.Second))
	proxy, deposed := fixture.Proxy(t, s.Server.Addr()), make(chan error, 64)
	late, witness := s.OpenAt([]string{proxy.Addr()}), s.Open()
	defer proxy.Heal()
	old, err := coord.NewLeaderLatch(late, path, coord.LatchConfig{ID: "old", OnDeposed: func(cause error) { deposed <- cause }})
	s.Must(err)
	s.Must(fixture.ErrOf(old.Await(s.Ctx)))
	selector, err := coord.NewLeaderSelector(s.Open(), path, coord.SelectorConfig{ID: "selector", AutoRequeue: true, Lead: leadUntilDeposed})
	s.Must(err)
	s.awaitIDs(witness, "old", "selector")

	proxy.Refuse()
	s.Eventually("the session to notice", func() bool { return late.State() == coord.Suspended || late.State() == coord.Lost })
	s.Must(s.Server.Wipe())
	s.WantErr(fixture.Receive(s.Fixture, deposed, "the latch's term to end"), coord.ErrLost)
	s.awaitIDs(witness, "selector")
	s.Eventually("the selector to lead", selector.HasLeadership)
	proxy.Heal()
	s.awaitIDs(witness, "selector", "old")
	if old.HasLeadership() {
		t.Fatal("two lead")
	}
	s.Must(selector.Close())
	s.Must(fixture.ErrOf(old.Await(s.Ctx)))
}

// A parent's counter sticks after 2^31 creates, and Curator's contenders then tie.
// To get there at once, a relay renumbers the first entry.
func TestLockIsRefusedOnceSequenceNumbersRunOut(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	s.makePath(s.ZooKeeperClient())
	session := s.OpenAt([]string{s.renamingRelay("lock-0000000000", "lock-2147483647")})
	s.WantErr(fixture.ErrOf(session.Mutex(path).Lock(s.Ctx)), coord.ErrRefused)
	s.awaitIDs(s.Open(lasting...))
}

// renamingRelay shows clients a name of the server's as another of the same length.
func (s scene) renamingRelay(stored, shown string) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	s.Cleanup(func() { _ = listener.Close() })
	relay := func(to, from net.Conn, old, replacement string) {
		defer to.Close()
		var size [4]byte
		for fixture.ErrOf(io.ReadFull(from, size[:])) == nil {
			frame := make([]byte, binary.BigEndian.Uint32(size[:]))
			_, _ = io.ReadFull(from, frame) // The next read fails too.
			_, _ = to.Write(append(size[:], bytes.ReplaceAll(frame, []byte(old), []byte(replacement))...))
		}
	}
	s.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", s.Server.Addr())
			if err != nil {
				_ = client.Close()
				continue
			}
			s.Go(func() { relay(server, client, shown, stored) })
			s.Go(func() { relay(client, server, stored, shown) })
		}
	})
	return listener.Addr().String()
}
