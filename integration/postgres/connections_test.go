package postgres

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

const renewing = "query LIKE '%renew_lease%'"

func (s scene) connections(where string) int {
	return s.count("SELECT count(*) FROM pg_stat_activity WHERE usename = 'coord' AND " + where)
}

// openDialing opens a session that calls dial before it makes a connection.
func (s scene) openDialing(addr string, dial func(context.Context) error, opts ...coord.Option) coord.Session {
	config, err := pgx.ParseConfig(s.Server.URLAt([]string{addr}, ""))
	s.Must(err)
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if err := dial(ctx); err != nil {
			return nil, err
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	return s.OpenDriver(postgres.FromConfig(config), opts...)
}

// Each session has several callers, which hold, wait, watch and write. Every dial is counted, so none can slip between two looks.
func TestThirtyBusySessionsUseSixtyConnections(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	var dialed atomic.Int64
	var callers errgroup.Group
	for i := range 30 {
		session := s.openDialing(s.Server.Addr(), func(context.Context) error { dialed.Add(1); return nil })
		for j := range 6 {
			callers.Go(func() error {
				return session.Mutex(fmt.Sprint("/job", j)).Do(s.Ctx, func(ctx context.Context, _ coord.Hold) error {
					return fixture.ErrOf(session.Nodes().Create(ctx, fmt.Sprint("/n", i, "-", j), nil))
				})
			})
		}
	}
	s.Must(callers.Wait())
	if open := s.connections("true"); dialed.Load() > 60 || open > 60 {
		t.Errorf("the sessions have made %d connections, and have %d", dialed.Load(), open)
	}
}

// Each session has many holds to watch. The server has room for
// two to a session. One session is slower to come back than the rest.
func TestAFleetKeepsItsHoldsOnAServerWithFewConnections(t *testing.T) {
	t.Parallel()
	const fleet, room = 6, 2 * 6
	restart := func(s scene) { s.Must(s.Server.Restart()) }
	terminate := func(s scene) { s.endConnections("true") }
	for name, c := range map[string]struct {
		kind  testserver.Kind
		args  []string
		limit string
		upset func(scene)
	}{
		"max_connections": {testserver.Postgres, []string{fmt.Sprint("max_connections=", room+3)}, "SELECT", restart},
		"role":            {testserver.Postgres, nil, fmt.Sprint("ALTER ROLE coord CONNECTION LIMIT ", room), terminate},
		"database":        {testserver.Postgres, nil, fmt.Sprint("ALTER DATABASE coord CONNECTION LIMIT ", room), terminate},
		"max_client_conn": {testserver.PgBouncer, []string{fmt.Sprint("pgbouncer.max_client_conn=", room)}, "SELECT", func(s scene) { s.Must(s.Server.Members()[0].Restart()) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.New(t, c.kind, testserver.Options{Args: c.args}))
			s.sql(c.limit)
			var late atomic.Bool
			slow := s.openDialing(s.Server.Addr(), func(context.Context) error {
				if late.Load() {
					return net.ErrClosed
				}
				return nil
			}, steady)
			slowHold := s.Lock(slow, "/slow")
			var holds []coord.Hold
			var others []coord.Session
			for i := range fleet - 1 {
				others = append(others, s.Open(steady))
				for j := range 20 {
					holds = append(holds, s.Lock(others[i], fmt.Sprintf("/job%d-%d", i, j)))
				}
			}

			late.Store(true)
			c.upset(s)
			s.each(10*len(others), func(i int) error { return fixture.ErrOf(others[i%len(others)].Nodes().Get(s.Ctx, "/")) })
			late.Store(false)
			s.Outlast(slowHold, time.Second)
			for _, hold := range holds {
				s.Must(hold.Err())
			}
			s.Must(slowHold.Release())
		})
	}
}

func TestARenewalTakesWorksConnectionIfItCanGetNoOther(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	hold := s.Lock(s.Open(steady), "/job")
	s.sql("ALTER ROLE coord CONNECTION LIMIT 0")
	s.endConnections(renewing)
	s.Outlast(hold, 3*time.Second)
}

// The session gives the silent connection up only after the renewals have taken work's.
func TestARenewalKeepsWorksConnectionIfItsOwnHasGoneSilent(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	proxy := fixture.Proxy(t, s.Server.Addr())
	config, err := pgx.ParseConfig(s.Server.URL(""))
	s.Must(err)
	var dialed atomic.Bool
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if !dialed.Swap(true) { // The first connection is for renewals.
			addr = proxy.Addr()
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	s.sql("ALTER ROLE coord CONNECTION LIMIT 2")
	hold := s.Lock(s.OpenDriver(postgres.FromConfig(config), steady), "/job")
	s.sql("ALTER ROLE coord CONNECTION LIMIT 0")
	proxy.Drop(faultproxy.Both)
	s.Outlast(hold, 7*time.Second)
}

func TestAWaitNeedsNoFurtherConnection(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]string{"denied": "NOLOGIN", "full": "CONNECTION LIMIT 0"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
			holder, waiter := s.Open(), s.Open()
			s.sql("ALTER ROLE coord " + limit)
			s.each(50, func(int) error { return fixture.ErrOf(waiter.Nodes().Get(s.Ctx, "/")) })
			hold := s.Lock(holder, "/job")
			turn := s.queue(waiter, "/job")
			s.Must(hold.Release())
			s.Must(fixture.Receive(s.Within(30*time.Second), turn, "the waiter's turn"))
		})
	}
}

func TestADialThatHangsHoldsUpNoCall(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Postgres))
	var hangs atomic.Bool
	session := s.openDialing(s.Server.Addr(), func(ctx context.Context) error {
		if hangs.Load() {
			<-ctx.Done()
		}
		return ctx.Err()
	}, coord.WithSessionTimeout(time.Hour))
	hangs.Store(true)
	s.each(100, func(int) error { return fixture.ErrOf(session.Nodes().Get(s.Ctx, "/")) })
	s.Must(session.Close())
}

func TestAnOutageCostsFewDialsHoweverManyHolds(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Postgres))
	proxy := fixture.Proxy(t, s.Server.Addr())
	var dialed atomic.Int64
	session := s.openDialing(proxy.Addr(), func(context.Context) error { dialed.Add(1); return nil })
	holds := make([]coord.Hold, 1000)
	s.each(len(holds), func(i int) (err error) {
		holds[i], err = session.Mutex(fmt.Sprint("/job", i)).Lock(s.Ctx)
		return err
	})

	before, began := dialed.Load(), time.Now()
	proxy.Refuse()
	s.Eventually("several dials", func() bool { return dialed.Load() > before+6 })
	proxy.Heal()
	s.tokenOf(session, "/after")
	for _, hold := range holds {
		s.Must(hold.Err())
	}
	// The pause between dials grows to half a second, less up to a half of that.
	if dials, most := dialed.Load()-before, 14+int64(4*time.Since(began).Seconds()); dials > most {
		t.Errorf("%d dials, want at most %d", dials, most)
	}
}

func TestAnIdleTimeoutSuspendsNoSession(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	s.sql("ALTER ROLE coord SET idle_session_timeout = '900ms'")
	var suspended atomic.Bool
	hold := s.Lock(s.Open(steady, coord.WithHook(func(_ context.Context, e coord.Event) {
		if e.Kind == coord.EventState && e.State == coord.Suspended {
			suspended.Store(true)
		}
	})), "/job")
	s.Outlast(hold, 2*time.Second)
	if suspended.Load() {
		t.Error("the session was suspended")
	}
}
