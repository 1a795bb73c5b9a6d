package failover

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
)

// leaseReturnsToADeposedLeader has a lease connect anew to a leader that has lost
// its peers. A write whose reply was lost may have gone to that leader's
// successor, so nothing that it says can show that the write never happened.
func leaseReturnsToADeposedLeader(s *scene) {
	leader := s.leader()
	proxy := fixture.Proxy(s, leader.Addr())
	d, _ := driver.Lookup(s.Server.Kind().Scheme())
	conn, err := d.Connect(driver.Config{Hosts: []string{proxy.Addr()}, Namespace: s.Namespace, SessionTimeout: lasting, Logger: slog.New(slog.DiscardHandler)})
	s.Must(err)
	defer conn.Close()
	lease, err := conn.OpenLease(s.Ctx, func(error) {})
	s.Must(err)
	defer func() {
		ctx, cancel := context.WithTimeout(s.Ctx, time.Second)
		defer cancel()
		_ = lease.Close(ctx) // Without a quorum, it is left to expire.
	}()
	_, err = lease.Renew(s.Ctx)
	s.Must(err)

	s.isolate(leader)
	proxy.Reset()
	for range 4 { // The first tries may fail merely for the reset.
		ctx, cancel := context.WithTimeout(s.Ctx, tick/2)
		err := lease.Leave(ctx, "/lock", driver.Entry{ID: "367cd829-fc40-415d-8969-d1c9c2733422"})
		cancel()
		if err == nil || errors.Is(err, driver.ErrNoEntry) {
			s.Fatalf("a leader without a quorum has settled a join in doubt: Leave returned %v", err)
		}
	}
}
