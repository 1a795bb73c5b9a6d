package zookeeper

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/zookeeper"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// The client deadlocks if it sees a write fail while it sends its password again.
func TestZooKeeperConnectionBreaksDuringLogin(t *testing.T) {
	t.Parallel()
	var syncs, logins atomic.Int32
	tap := fixture.ZooKeeperTap(func(conn net.Conn, op fixture.Op, frame []byte) (int, error) {
		if op == fixture.OpSync && syncs.Add(1) == 1 || op == fixture.OpSetAuth && logins.Add(1) == 2 {
			_ = conn.Close()
		}
		return conn.Write(frame)
	})
	f := fixture.New(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{}), 30*time.Second)
	// The fixture would close the session after a failure too, when it may be deadlocked.
	session, err := coord.OpenDriver(f.Ctx, zookeeper.FromSettings(zookeeper.Settings{
		Servers: f.Server.Addrs(), User: "user", Password: "password", Dial: tap.Dial,
	}))
	f.Must(err)
	hold, err := session.Mutex("/lock").Lock(f.Ctx)
	if err == nil {
		_, err = session.Nodes().Exists(f.Ctx, "/lock")
	}
	if err != nil || hold.Err() != nil || logins.Load() < 3 {
		t.Fatalf("after %d logins the error is %v; want a third login, with the hold kept", logins.Load(), err)
	}
	if err := session.Close(); err != nil {
		t.Error(err)
	}
}
