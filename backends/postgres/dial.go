package postgres

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/coord/coord/driver"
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
	first := int(d.first.Load())
	k, failures := race(ctx, len(d.hosts), func(ctx context.Context, i int) (*link, []error) {
		return d.dialHost(ctx, (first+i)%len(d.hosts))
	})
	if k == nil {
		return nil, translateDial(failures)
	}
	d.first.Store(int64(k.host))
	return k, nil
}

func (d *dialer) dialHost(ctx context.Context, host int) (*link, []error) {
	config, err := d.login(ctx, host)
	if err != nil {
		return nil, []error{err}
	}
	addrs, err := lookUp(ctx, config)
	if err != nil {
		return nil, []error{err}
	}
	return race(ctx, len(addrs), func(ctx context.Context, i int) (*link, []error) {
		k, err := connect(ctx, config, addrs[i])
		if err != nil {
			return nil, []error{err}
		}
		k.host = host
		if err = k.inspect(ctx); err == nil {
			err = d.admit(ctx, k)
		}
		if err != nil {
			k.close()
			return nil, []error{fmt.Errorf("%s: %w", k.socket.RemoteAddr(), err)}
		}
		return k, nil
	})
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

// race makes n attempts, each once the one before has failed or had its head start. It
// returns the first link, or else every failure.
func race(ctx context.Context, n int, attempt func(context.Context, int) (*link, []error)) (winner *link, failures []error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	type result struct {
		link     *link
		failures []error
	}
	results := make(chan result)
	for begun, ended := 0, 0; ; {
		if i := begun; i < n && winner == nil {
			go func() {
				k, failures := attempt(ctx, i)
				results <- result{k, failures}
			}()
			begun++
		}
		if ended == begun {
			return winner, failures
		}
		select {
		case <-time.After(headStart):
		case r := <-results:
			ended++
			failures = append(failures, r.failures...)
			if r.link != nil && winner != nil {
				r.link.close()
			} else if r.link != nil {
				winner = r.link
				stop()
			}
		}
	}
}
