package zookeeper

import (
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord/backends/zookeeper"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// leaderTrips records when the last two requests that visit ZooKeeper's leader were sent.
type leaderTrips struct {
	mu             sync.Mutex
	previous, last time.Time
}

func (l *leaderTrips) record(conn net.Conn, op fixture.Op, frame []byte) (int, error) {
	if op == fixture.OpSync || op == fixture.OpMulti {
		l.mu.Lock()
		l.previous, l.last = l.last, time.Now()
		l.mu.Unlock()
	}
	return conn.Write(frame)
}

// The leader's heartbeat can be held up, and reach the follower just ahead of a
// trip's reply. Only one more trip shows that the follower's report got back.
//
// The test is not parallel, since its slow link leaves a lease little time to spare.
func TestZooKeeperRenewalCountsTwoTripsAfterAHeartbeat(t *testing.T) {
	server := testserver.New(t, testserver.ZooKeeper, testserver.Options{})
	for name, oneWay := range map[string]time.Duration{"fast": 0, "slow": 200 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := fixture.Proxy(t, server.Addr())
			proxy.Delay(oneWay)
			checkRenewals(fixture.New(t, server, time.Minute), proxy.Addr())
		})
	}
}

func checkRenewals(f *fixture.Fixture, addr string) {
	trips := &leaderTrips{}
	conn, err := zookeeper.FromSettings(zookeeper.Settings{
		Servers: []string{addr},
		Dial:    fixture.ZooKeeperTap(trips.record).Dial,
	}).Connect(driver.Config{SessionTimeout: 6 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	f.Must(err)
	defer conn.Close()
	lease, err := conn.OpenLease(f.Ctx, func(error) {})
	f.Must(err)
	defer func() { f.Must(lease.Close(f.Ctx)) }()

	heartbeat := lease.Timeout() / 4
	counted, err := lease.Renew(f.Ctx)
	f.Must(err)
	for moves, renewals := 0, time.Tick(heartbeat*2/3); moves < 2; {
		fixture.Receive(f, renewals, "a later deadline")
		since, err := lease.Renew(f.Ctx)
		f.Must(err)
		if !since.After(counted) {
			continue
		}
		counted, moves = since, moves+1
		trips.mu.Lock()
		gap := trips.previous.Sub(since)
		trips.mu.Unlock()
		if gap < heartbeat {
			f.Errorf("a renewal counts, though the last trip but one left %v after it, and a heartbeat can take %v", gap, heartbeat)
		}
	}
}
