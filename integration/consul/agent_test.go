package consul

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

// withAgent starts a server of the test's own, and a client agent in front of it.
func withAgent(t *testing.T, args ...string) (*fixture.Fixture, *testserver.Member) {
	server := testserver.New(t, testserver.Consul, testserver.Options{RaiseLimits: true, Args: args})
	agent, err := server.StartAgent()
	fixture.Must(t, err)
	return fixture.New(t, server, 2*patience), agent
}

// The agent's node goes or fails with it, and the holder's session must not.
func TestAgentEndsUnderAHolder(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testserver.Member) error{
		"leaves": (*testserver.Member).Stop,
		"dies":   (*testserver.Member).Kill,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const timeout = 6 * time.Second
			f, agent := withAgent(t)
			brief := coord.WithSessionTimeout(timeout)
			stranded, err := f.OpenAt([]string{agent.Addr()}, brief).Mutex("/stranded").Lock(f.Ctx)
			f.Must(err)
			kept, err := f.OpenAt([]string{agent.Addr(), f.Server.Addr()}, brief).Mutex("/kept").Lock(f.Ctx)
			f.Must(err)
			rival := f.Open(coord.WithSessionTimeout(patience))
			toldFirst := make(chan bool, 1)
			f.Go(func() {
				_, err := rival.Mutex("/stranded").Lock(f.Ctx)
				toldFirst <- err == nil && stranded.Context().Err() != nil && time.Now().After(stranded.Deadline())
			})
			f.AwaitLine(rival.Mutex("/stranded"), 2)

			f.Must(end(agent))
			if !fixture.Receive(f, toldFirst, "the rival's turn") {
				t.Error("the rival has failed, or acquired before the holder's deadline")
			}
			f.WantErr(stranded.Err(), coord.ErrLost)
			f.Must(kept.Err())
			f.WantErr(fixture.ErrOf(rival.Mutex("/kept").TryLock(f.Ctx)), coord.ErrLocked)
			f.Must(kept.Release())
		})
	}
}

// An agent that cannot reach a server has sent nothing, so the write is not in doubt.
func TestAgentWithoutAServer(t *testing.T) {
	t.Parallel()
	f, agent := withAgent(t)
	d := harness.Server(f.Server)
	d.Config.Hosts, d.Config.Namespace, d.Config.SessionTimeout = []string{agent.Addr()}, f.Namespace, patience
	conn, err := d.Driver.Connect(d.Config)
	f.Must(err)
	defer conn.Close()
	lease, err := conn.OpenLease(f.Ctx, func(error) {})
	f.Must(err)

	f.Must(f.Server.KillAll())
	// The first write may go into a connection that the agent still thinks is open.
	f.Eventually("the agent to miss its server", func() bool {
		err = lease.Leave(f.Ctx, "/lock", driver.Entry{Name: "gone"})
		return err == nil || !strings.Contains(err.Error(), "making call")
	})
	f.WantErr(err, coord.ErrUnavailable)
}

func TestOwnLoadOnARateLimitCostsNoHold(t *testing.T) {
	t.Parallel()
	const timeout = 6 * time.Second
	f, agent := withAgent(t, "-hcl=limits { rpc_rate = 5 rpc_max_burst = 10 }")
	session := f.OpenAt([]string{agent.Addr()}, coord.WithSessionTimeout(timeout), coord.WithConnectTimeout(patience))
	hold, err := session.Mutex("/lock").Lock(f.Ctx)
	f.Must(err)

	reader := f.OpenAt([]string{agent.Addr()}, coord.WithSessionTimeout(patience), coord.WithConnectTimeout(patience),
		coord.WithRetryPolicy(coord.RetryNTimes(0, time.Millisecond)))
	load, stop := context.WithCancel(f.Ctx)
	defer stop()
	var limited atomic.Bool
	for range 8 {
		f.Go(func() {
			for pace := time.Tick(10 * time.Millisecond); load.Err() == nil; <-pace {
				if _, err := reader.Nodes().Get(load, "/node"); errors.Is(err, coord.ErrUnavailable) {
					limited.Store(true)
				}
			}
		})
	}
	f.Eventually("a read to be limited", limited.Load)

	safe := time.Now().Add(2 * timeout)
	f.Eventually("a later deadline", func() bool { return hold.Err() != nil || hold.Deadline().After(safe) })
	f.Must(hold.Err())
}
