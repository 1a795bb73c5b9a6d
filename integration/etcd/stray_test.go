package etcd

import (
	"errors"
	"testing"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// On etcd a new entry would have the key of the one that has come back.
func TestANewEntryDoesNotTakeAStraysPlace(t *testing.T) {
	t.Parallel()
	const timeout = 15 * time.Second // A lease must outlast two restarts on a busy machine.
	f := fixture.New(t, testserver.New(t, testserver.Etcd, testserver.Options{}), 90*time.Second)
	first, second := f.OpenLease(f.Server.Addr(), timeout), f.OpenLease(f.Server.Addr(), time.Minute)
	join := func(lease driver.Lease) (line []driver.Entry) {
		req := driver.JoinRequest{ID: core.NewUUID(), Kind: driver.Lock}
		f.Eventually("a join", func() bool { // After the restore it has to wait for a timeout.
			_, err := lease.Renew(f.Ctx)
			if err == nil {
				line, err = lease.Join(f.Within(timeout/5).Ctx, "/lock", req)
			}
			if !errors.Is(err, driver.ErrUnavailable) && !driverr.InDoubt(err) {
				f.Must(err)
			}
			return err == nil
		})
		return line
	}
	released := join(first)[0]
	holder := join(second)[1]
	restore, err := f.Server.BackUp()
	f.Must(err)
	f.Eventually("a connection", func() bool { return fixture.ErrOf(first.List(f.Ctx, "/lock", 0)) == nil })
	f.Must(first.Leave(f.Ctx, "/lock", released))
	f.Must(restore())

	if line := join(first); len(line) != 2 || line[0].Name != holder.Name {
		t.Errorf("the line is %+v, want the new entry behind %q", line, holder.Name)
	}
}
