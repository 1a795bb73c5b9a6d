package failover

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

const (
	brief    = 2 * tick         // the timeout of a session that is meant to expire
	lasting  = 40 * time.Second // that of one which must outlast every outage
	patience = 2 * time.Minute  // bounds a case
)

// A scene is one case's use of a cluster, which it leaves whole.
type scene struct {
	*fixture.Fixture
	contests int
}

func newScene(t *testing.T, cluster *testserver.Server) *scene {
	t.Cleanup(func() { fixture.Must(t, cluster.StartAll()) })
	f := fixture.New(t, cluster, patience)
	f.Options = []coord.Option{coord.WithRetryPolicy(coord.RetryForever(50 * time.Millisecond))}
	f.MaxPause = 10 * time.Millisecond // Some faults must come just after what a case waits for.
	return &scene{Fixture: f}
}

func (s *scene) leader() *testserver.Member {
	leader, err := s.Server.Leader()
	s.Must(err)
	return leader
}

func (s *scene) follower() *testserver.Member {
	followers, err := s.Server.Followers()
	s.Must(err)
	return followers[0]
}

// without returns the addresses of the other members.
func (s *scene) without(m *testserver.Member) []string {
	return slices.DeleteFunc(s.Server.Addrs(), func(addr string) bool { return addr == m.Addr() })
}

// isolate cuts a member off from its peers for the rest of the case.
func (s *scene) isolate(m *testserver.Member) {
	s.Must(m.Isolate())
	s.Cleanup(func() { s.Must(m.Heal()) })
}

func (s *scene) open(timeout time.Duration, addrs ...string) coord.Session {
	s.Helper()
	return s.OpenAt(addrs, coord.WithSessionTimeout(timeout))
}

// proxies returns a proxy to each member, and their addresses.
func (s *scene) proxies() (map[*testserver.Member]*faultproxy.Proxy, []string) {
	proxies := map[*testserver.Member]*faultproxy.Proxy{}
	var addrs []string
	for _, m := range s.Server.Members() {
		p := fixture.Proxy(s, m.Addr())
		proxies[m], addrs = p, append(addrs, p.Addr())
	}
	return proxies, addrs
}

// openStartingAt opens a session that knows every member and starts out at the
// given one. It returns the proxy that leads there.
func (s *scene) openStartingAt(timeout time.Duration, first *testserver.Member) (coord.Session, *faultproxy.Proxy) {
	s.Helper()
	proxies, addrs := s.proxies()
	for m, p := range proxies {
		if m != first {
			p.Refuse()
			defer p.Heal()
		}
	}
	return s.open(timeout, addrs...), proxies[first]
}

// A contest is a lock with a holder, and a rival behind it.
type contest struct {
	*scene
	path   string
	holder coord.Session
	hold   coord.Hold
	place  uint64 // the token that the rival queued with

	decided chan struct{} // closed once the fields below are set
	won     coord.Hold
	err     error
	wonAt   time.Time
	told    bool // the holder's context had ended by then
}

func (s *scene) contest(holder, rival coord.Session) *contest {
	s.Helper()
	s.contests++
	c := &contest{scene: s, path: fmt.Sprint("/lock", s.contests), holder: holder, decided: make(chan struct{})}
	var err error
	c.hold, err = holder.Mutex(c.path).Lock(s.Ctx)
	s.Must(err)
	s.Go(func() {
		defer close(c.decided)
		c.won, c.err = rival.Mutex(c.path).Lock(s.Ctx)
		c.wonAt, c.told = time.Now(), c.hold.Context().Err() != nil
	})
	s.Eventually("a rival to queue at "+c.path, func() bool {
		line, err := rival.Mutex(c.path).Participants(s.Ctx)
		if err == nil && len(line) == 2 {
			c.place = line[1].Token
		}
		return c.place != 0 || c.isDecided()
	})
	return c
}

func (c *contest) isDecided() bool {
	select {
	case <-c.decided:
		return true
	default:
		return false
	}
}

// awaitRival waits for the rival to hold, under a higher token.
func (c *contest) awaitRival() {
	c.Helper()
	<-c.decided
	if c.err != nil {
		c.Fatalf("the rival at %s: %v", c.path, c.err)
	}
	if c.won.Token() <= c.hold.Token() {
		c.Errorf("%s: the token %d follows %d", c.path, c.won.Token(), c.hold.Token())
	}
}

// requireToldFirst waits for the rival, and returns how long after the holder's
// Deadline it acquired.
func (c *contest) requireToldFirst() time.Duration {
	c.Helper()
	c.awaitRival()
	if !c.told {
		c.Errorf("%s: the rival acquired while the holder's context had not ended", c.path)
	}
	spare := c.wonAt.Sub(c.hold.Deadline())
	if spare < 0 {
		c.Errorf("%s: the rival acquired %v before the holder's Deadline", c.path, -spare)
	}
	return spare
}

// requireKept is requireHeld once a renewal counts that was sent after the given time.
func (c *contest) requireKept(since time.Time) {
	c.Helper()
	c.Eventually("a renewal of the hold on "+c.path, func() bool {
		return c.hold.Err() != nil || c.hold.Deadline().After(since.Add(c.holder.Timeout()))
	})
	c.requireHeld()
}

// requireHeld checks that the holder still holds and the rival still waits.
func (c *contest) requireHeld() {
	c.Helper()
	if err := c.hold.Err(); err != nil {
		c.Fatalf("the hold on %s, with a timeout of %v: %v", c.path, c.holder.Timeout(), err)
	}
	if c.isDecided() {
		c.Fatalf("the rival at %s has stopped waiting, with the error %v", c.path, c.err)
	}
}

// handOn releases the lock, which the rival must get from its first place in line.
func (c *contest) handOn() {
	c.Helper()
	c.Must(c.hold.Release())
	c.awaitRival()
	if c.won.Token() != c.place {
		c.Errorf("%s: the rival lost its place: it queued with the token %d, and holds with %d", c.path, c.place, c.won.Token())
	}
}
