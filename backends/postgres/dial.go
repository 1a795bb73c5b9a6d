package postgres

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/hosts"
	"github.com/coord/coord/internal/kit/onecluster"
)

// headStart is how long one attempt to connect has before the next begins beside it.
const headStart = 250 * time.Millisecond

// A dialer finds the primary among the hosts. pgx would try them in turn, and wait
// out a silent one each time.
type dialer struct {
	cfg     driver.Config
	current func() *pgx.ConnConfig
	hosts   []string     // as host:port
	first   atomic.Int64 // the host to try first

	clusters *onecluster.Check
	rollCall atomic.Pointer[rollCall] // the latest
}

// newDialer takes the hosts from first. Each configuration that current returns must have the same.
func newDialer(first *pgx.ConnConfig, current func() *pgx.ConnConfig, cfg driver.Config) *dialer {
	d := &dialer{cfg: cfg, current: current}
	for _, host := range splitHosts(first) {
		d.hosts = append(d.hosts, hostName(host))
	}
	d.clusters = onecluster.New(d.ask)
	return d
}

// dial returns a link, or an error that says that nothing was sent.
func (d *dialer) dial(ctx context.Context) (*link, error) {
	search := hosts.Search{First: int(d.first.Load()), Count: len(d.hosts), HeadStart: headStart}
	k, host, failures := hosts.Find(ctx, search, d.dialHost, (*link).close)
	if failures != nil {
		return nil, translateDial(failures)
	}
	d.first.Store(int64(host))
	return k, nil
}

// dialHost searches the addresses of one host.
func (d *dialer) dialHost(ctx context.Context, host int) (*link, error) {
	config, err := d.login(ctx, host)
	if err != nil {
		return nil, err
	}
	addrs, err := lookUp(ctx, config)
	if err != nil {
		return nil, err
	}
	k, _, failures := hosts.Find(ctx, hosts.Search{Count: len(addrs), HeadStart: headStart}, func(ctx context.Context, i int) (*link, error) {
		k, err := connect(ctx, config, addrs[i])
		if err != nil {
			return nil, err
		}
		k.host = host
		if err = k.inspect(ctx); err == nil {
			err = d.admit(ctx, k)
		}
		if err != nil {
			k.close()
			return nil, fmt.Errorf("%s: %w", k.socket.RemoteAddr(), err)
		}
		return k, nil
	}, (*link).close)
	if failures != nil {
		return nil, failures
	}
	return k, nil
}

func lookUp(ctx context.Context, host *pgx.ConnConfig) ([]string, error) {
	if strings.HasPrefix(host.Host, "/") { // That is the directory of a socket.
		return []string{host.Host}, nil
	}
	return host.LookupFunc(ctx, host.Host)
}

// avoid puts a link's host last. It may still take connections, and yet have been replaced.
func (d *dialer) avoid(k *link) {
	d.first.CompareAndSwap(int64(k.host), int64(k.host+1)%int64(len(d.hosts)))
}
