package moving

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/signpost"
)

// An application is a lease's attempts at one pass. Together they make one entry.
type application struct {
	id      string // empty before the first attempt
	line    string
	tries   int           // that may have taken effect
	granted *driver.Guard // nil until one has succeeded
}

// apply makes one attempt. If spread is set, the pass gets a line to itself.
func (a *application) apply(ctx context.Context, l port.Lease, pass signpost.Pass, spread bool) error {
	if a.tries == 0 {
		if a.id, a.line = core.NewUUID(), signpost.Passes; spread {
			a.line = signpost.OwnLines + "/" + a.id
		}
	}
	pass.Owner = owner()
	entry, _, err := l.Join(ctx, a.line, driver.JoinRequest{ID: a.id, Kind: driver.Read, Data: pass.Data(), Try: a.tries}, false)
	switch {
	case err == nil:
		a.granted = &driver.Guard{Path: a.line, Entry: entry}
	case driverr.InDoubt(err):
		a.tries++
	case errors.Is(err, driver.ErrDenied) && spread && a.tries == 0: // Its rights may end at /_coord.
		return a.apply(ctx, l, pass, false)
	}
	return err
}

// takePass makes one attempt, as a departure asks for.
func (v *visit) takePass(ctx context.Context, departure signpost.Move) error {
	return v.pass.apply(ctx, v.Lease, signpost.Pass{Moving: v.leaving != nil}, departure.Spread)
}

// overlooks reports whether the command of a departure does not look where a pass is. It sees
// that pass only in the pause, and takes it for another client's lock.
func overlooks(departure signpost.Move, pass *driver.Guard) bool {
	return !departure.Spread && pass != nil && pass.Path != signpost.Passes
}

var errPassLost = fmt.Errorf("%w: its pass was deleted", driver.ErrLeaseGone)

// watchPass ends the lease if its pass goes, since a switch would then not wait for it.
func (l *lease) watchPass(pass *driver.Guard) {
	l.workers.Go(func() {
		l.persist(l.working, func() error {
			_, err := l.v.AwaitLeave(l.working, pass.Path, []driver.Entry{pass.Entry})
			if err == nil {
				l.v.notify(errPassLost)
			}
			return err
		})
	})
}

// add makes one attempt at an entry that waits for nothing, and stays until its lease ends.
func add(ctx context.Context, l port.Lease, path string, data []byte) error {
	_, _, err := l.Join(ctx, path, driver.JoinRequest{ID: core.NewUUID(), Kind: driver.Read, Data: data}, false)
	return err
}

// owner says whose a pass is, so that an operator can find a straggler.
var owner = sync.OnceValue(func() string {
	host, _ := os.Hostname() // These only inform.
	program, _ := os.Executable()
	return fmt.Sprintf("%.255s:%d (%.64s)", host, os.Getpid(), filepath.Base(program))
})
