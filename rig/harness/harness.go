// Package harness describes this module's backends to the conformance suite.
package harness

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/all" // Drivers are found by scheme.
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/conformance"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/testserver"
)

// timeout leaves renewals room on a machine that runs several servers and is busy.
const timeout = 3 * time.Second

// Memory returns the harness of a new, empty store. It has no servers to stop.
func Memory() conformance.Harness {
	url := memory.NewURL()
	scheme, name, _ := strings.Cut(url, "://")
	d, _ := driver.Lookup(scheme)
	return conformance.Harness{
		Driver: d,
		Config: driver.Config{Hosts: []string{name}},
		// The store does not tell a session of this, just as a server would not.
		ExpireLease: func(ctx context.Context, lease driver.Lease, _ conformance.Entry) error { return lease.Close(ctx) },
		DeleteEntry: func(ctx context.Context, e conformance.Entry) error {
			operator, err := coord.Open(ctx, url+e.Namespace)
			if err != nil {
				return err
			}
			defer operator.Close()
			if !memory.DeleteEntry(operator, e.Path, e.Token) {
				return fmt.Errorf("%s has no entry with the token %d", e.Path, e.Token)
			}
			return nil
		},
	}
}

// Server returns the harness of a server or cluster, with every capability and,
// if it is secure, its [testserver.Credentials]. Each of params is a backend's
// own URL parameter, as name=value.
//
// The section Outages stops the server, so do not run it on a shared one.
func Server(s *testserver.Server, params ...string) conformance.Harness {
	d, _ := driver.Lookup(s.Kind().Scheme())
	namespace := func(e conformance.Entry) string { return strings.TrimPrefix(e.Namespace, s.Kind().Root()) }
	return conformance.Harness{
		Driver: d,
		Addrs:  s.Addrs(),
		Config: config(s, params),
		ExpireLease: func(ctx context.Context, _ driver.Lease, e conformance.Entry) error {
			return s.ExpireSession(ctx, namespace(e), e.Path, e.Token)
		},
		DeleteEntry: func(ctx context.Context, e conformance.Entry) error {
			return s.DeleteEntry(ctx, namespace(e), e.Path, e.Token)
		},
		Restart: func(context.Context) error {
			if s.Behind() != nil {
				return s.Restart()
			}
			leader, err := s.Leader()
			if err != nil {
				return err
			}
			return leader.Restart()
		},
		LoseQuorum: func(context.Context) error {
			members := s.Store().Members()
			for _, m := range members[:len(members)/2+1] {
				if err := m.Kill(); err != nil {
					return err
				}
			}
			return nil
		},
		RegainQuorum: func(context.Context) error { return s.StartAll() },
	}
}

// Busy is [Server] with a longer session timeout, for a process that runs several
// suites at once under the race detector.
func Busy(s *testserver.Server, params ...string) conformance.Harness {
	h := Server(s, params...)
	h.Config.SessionTimeout = 6 * time.Second
	return h
}

func config(s *testserver.Server, params []string) driver.Config {
	cfg := s.DriverConfig("")
	cfg.SessionTimeout = timeout
	for _, param := range params {
		name, value, _ := strings.Cut(param, "=")
		cfg.Params[name] = value
	}
	return cfg
}
