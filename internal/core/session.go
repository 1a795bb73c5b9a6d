// Package core is the logic that every backend shares: keeping a lease, waiting
// in line, holding, retrying and cleaning up.
//
// A Session has one lease at a time. A lease has a line for each path where it
// has a ticket, which is one attempt to acquire. A granted ticket has holds.
// Session.mu guards all of them.
package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// closeWait bounds how long Close tries to reach a server.
const closeWait = 2 * time.Second

// Config is what a session runs with.
type Config struct {
	Conn           driver.Conn
	Hosts          []string
	SessionTimeout time.Duration
	ConnectTimeout time.Duration
	Margin         time.Duration // zero for the default
	Retry          Policy
	Log            *slog.Logger
	Hooks          []func(context.Context, Event)
}

// Session keeps a lease alive, and replaces it when it is lost.
type Session struct {
	cfg Config

	ctx      context.Context // ends when Close begins
	cancel   context.CancelFunc
	grace    context.Context // ends when Close gives up on the server
	endGrace context.CancelFunc
	workers  sync.WaitGroup
	close    func() error

	mu        sync.Mutex
	lease     *lease // the newest, even if lost
	link      *stateLink
	trouble   error // why the session is not healthy
	closeErr  error
	reporting []*ticket // whose events unlock will emit
}

// Sealed is embedded in coord.Session. It keeps other implementations out, and
// lets the recipes in.
type Sealed interface{ session() *Session }

func (s *Session) session() *Session { return s }

// Of returns the Session behind a coord.Session.
func Of(s Sealed) *Session { return s.session() }

// Open returns a session with its first lease. It owns cfg.Conn, even on failure.
func Open(ctx context.Context, cfg Config) (*Session, error) {
	s := &Session{cfg: cfg, link: newStateLink(Connected)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.grace, s.endGrace = context.WithCancel(context.Background())
	s.close = sync.OnceValue(func() error { return s.shutDown(closeWait) })

	first, err := s.connect(ctx)
	if err != nil {
		_ = s.shutDown(0) // An unused lease owns nothing and expires by itself.
		return nil, err
	}
	states := s.link.follow(context.Background())
	s.workers.Go(func() {
		for state := range states {
			s.emit(context.Background(), Event{Kind: EventState, State: state})
		}
	})
	s.adopt(first)
	s.workers.Go(func() { s.keep(first) })
	return s, nil
}

// connect opens the first lease.
func (s *Session) connect(caller context.Context) (*lease, error) {
	if err := caller.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(caller, s.cfg.ConnectTimeout)
	defer cancel()
	var last error
	for failures := 0; ; failures++ {
		l, err := s.openLease(ctx)
		if err == nil {
			return l, nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if driverr.Answered(err) || errors.Is(err, ErrInvalid) {
			return nil, fmt.Errorf("connect%s: %w", s.toHosts(), err)
		}
		if sleep(ctx, s.backoff(failures)) != nil {
			return nil, fmt.Errorf("connect%s: %w", s.toHosts(), interrupted(caller, transient(last)))
		}
	}
}

func (s *Session) toHosts() string {
	if len(s.cfg.Hosts) == 0 {
		return ""
	}
	return " to " + strings.Join(s.cfg.Hosts, ", ")
}

// keep renews one lease after another, until Close.
func (s *Session) keep(l *lease) {
	for l != nil {
		l.keepAlive()
		s.workers.Go(l.retire)
		l = s.reopen()
	}
}

// reopen replaces a lost lease. It returns nil once the session is closed.
func (s *Session) reopen() *lease {
	for failures := 0; s.ctx.Err() == nil; failures++ {
		l, err := s.openLease(s.ctx)
		if err == nil {
			s.adopt(l)
			return l
		}
		s.mu.Lock()
		s.trouble = err
		s.unlock()
		s.cfg.Log.Debug("coord: no new lease yet", "error", err)
		_ = sleep(s.ctx, s.backoff(failures))
	}
	return nil
}

// adopt makes l the session's lease.
func (s *Session) adopt(l *lease) {
	s.mu.Lock()
	defer s.unlock()
	first := s.lease == nil
	s.lease = l
	switch {
	case s.ctx.Err() != nil:
		l.end(errSessionClosed)
	case !l.live():
		s.setState(Lost)
	case !first:
		s.setState(Reconnected)
	}
}

// ready returns the lease once the session is healthy. It waits no longer than
// the connect timeout, which makes one failed attempt for a retry policy.
func (s *Session) ready(ctx context.Context) (*lease, error) {
	var expired <-chan time.Time
	for late := false; ; {
		s.mu.Lock()
		s.lease.live()
		l, link, trouble := s.lease, s.link, s.trouble
		s.unlock()
		switch {
		case link.state == Closed:
			return nil, ErrClosed
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case link.state.healthy():
			return l, nil
		case errors.Is(trouble, driver.ErrDenied):
			return nil, trouble
		case late:
			return nil, s.noConnection(trouble)
		case expired == nil:
			expired = time.After(s.cfg.ConnectTimeout)
		}
		select {
		case <-link.changed:
		case <-ctx.Done():
		case <-expired:
			late = true
		}
	}
}

func (s *Session) noConnection(trouble error) error {
	return flat{driver.ErrUnavailable, fmt.Sprintf("%v: no connection%s: %v", driver.ErrUnavailable, s.toHosts(), trouble)}
}

// spawn starts a goroutine that Close waits for, unless Close has begun. The
// caller holds s.mu.
func (s *Session) spawn(f func()) bool {
	if s.ctx.Err() != nil {
		return false
	}
	s.workers.Go(f)
	return true
}

// Timeout returns the timeout granted to the newest lease.
func (s *Session) Timeout() time.Duration {
	s.mu.Lock()
	defer s.unlock()
	return s.lease.timeout
}

// Conn returns the driver's client.
func (s *Session) Conn() driver.Conn { return s.cfg.Conn }

// Context ends when the session is closed.
func (s *Session) Context() context.Context { return s.ctx }

// Log returns the session's logger.
func (s *Session) Log() *slog.Logger { return s.cfg.Log }

// Close ends every hold, then the lease, then every goroutine.
func (s *Session) Close() error { return s.close() }

func (s *Session) shutDown(wait time.Duration) error {
	s.mu.Lock()
	if s.lease != nil {
		s.lease.end(errSessionClosed)
	}
	s.setState(Closed)
	s.cancel()
	s.unlock()

	giveUp := time.AfterFunc(wait, s.endGrace)
	s.workers.Wait()
	giveUp.Stop()
	s.endGrace()
	return errors.Join(s.closeErr, s.cfg.Conn.Close())
}
