package postgres

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/onecluster"
)

// An identity says which server is at the other end of a link.
type identity struct {
	Cluster string // the same on a primary, its standbys and its copies
	Boot    time.Time
}

// identitySQL includes the database, since two poolers can give one name to two.
const identitySQL = `SELECT format('system %s, database %s', system_identifier, current_database()), pg_postmaster_start_time() FROM pg_control_system()`

// A rollCall has when each primary had started, of those that have answered since it began.
type rollCall struct {
	mu        sync.Mutex
	primaries map[time.Time]string
}

// checkHosts refuses hosts that would each have a holder of the same lock.
func (d *dialer) checkHosts(ctx context.Context) error {
	call := &rollCall{primaries: map[time.Time]string{}}
	d.rollCall.Store(call)
	if err := d.clusters.Await(ctx, d.hosts); err != nil {
		return err
	}
	call.mu.Lock()
	defer call.mu.Unlock()
	if len(call.primaries) > 1 {
		return fmt.Errorf("%w: %s are each a primary, and would each have a holder; stop all but one, or list the hosts of one cluster only",
			driver.ErrRefused, strings.Join(slices.Sorted(maps.Values(call.primaries)), " and "))
	}
	return nil
}

// ask is a [onecluster.Ask]. A standby's answer counts, since it may be promoted.
func (d *dialer) ask(ctx context.Context, host onecluster.Host) (string, error) {
	call := d.rollCall.Load()
	config, err := d.login(ctx, slices.Index(d.hosts, host.Name))
	if err != nil {
		return "", err
	}
	addr, _, err := net.SplitHostPort(host.Addr)
	if err != nil {
		return "", err
	}
	if addr == config.Host { // The configuration may have a resolver of its own.
		if addrs, _ := lookUp(ctx, config); len(addrs) > 0 {
			addr = addrs[0]
		}
	}
	k, err := connect(ctx, config, addr)
	if err != nil {
		return "", err
	}
	defer k.close()
	notPrimary := k.inspect(ctx)
	server, err := only(query[identity](ctx, k, identitySQL))
	if err == nil && notPrimary == nil {
		call.mu.Lock()
		defer call.mu.Unlock()
		call.primaries[server.Boot.UTC()] = host.String()
	}
	return server.Cluster, err
}

// admit keeps an outage from leading a session to another cluster.
func (d *dialer) admit(ctx context.Context, k *link) error {
	if len(d.hosts) == 1 {
		return nil
	}
	server, err := only(query[identity](ctx, k, identitySQL))
	if hasState(err, noRight) { // The server will not say.
		return nil
	}
	if err != nil {
		return err
	}
	return d.clusters.Admit(d.hosts[k.host], server.Cluster)
}
