// Package core is the logic that every backend shares: keeping a lease, waiting
// in line, holding, retrying and cleaning up. docs/architecture.md has its words.
//
// A Session has one lease at a time. A lease has a line for each path where it
// has a ticket, which is one attempt to acquire. A granted ticket has holds.
// Package rules decides the grants; a line makes the calls that it asks for.
//
// Locks are taken in the order line.mu, batcher.mu, lease.mu, Session.mu. Only the first
// two are ever held for work that grows with the load, and nothing that keeps time takes
// those. No hook, logger or request runs under any of them.
package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/wait"
)

// closeWait bounds how long Close tries to reach a server.
const closeWait = 2 * time.Second

// Config is what a session runs with.
type Config struct {
	Conn           port.Conn
	Hosts          []string
	SessionTimeout time.Duration
	ConnectTimeout time.Duration
	Margin         time.Duration // zero for the default
	Retry          Policy
	Log            *slog.Logger
	Hooks          []func(context.Context, Event)
	DenialHint     string // what may be wrong with the credentials
}

// Session keeps a lease alive, and replaces it when it is lost.
type Session struct {
	cfg Config

	ctx       context.Context // ends when Close begins
	cancel    context.CancelFunc
	grace     context.Context // ends when Close gives up on the server
	endGrace  context.CancelFunc
	workers   sync.WaitGroup
	close     func() error
	debugging atomic.Bool // see debug

	mu         sync.Mutex
	lease      *lease       // the newest, even if lost
	change     *stateChange // the latest
	trouble    error        // why the session is not healthy
	closeErr   error
	turnedAway time.Time // when that was last logged
	staging    int       // calls of Stage under way
	staged     []func()  // emit the events that are left to those
}

// Sealed is embedded in coord.Session. It keeps other implementations out, and
// lets the recipes in.
type Sealed interface{ session() *Session }

// A Seal implements Sealed. It has no exported method, so a program cannot get at the Session.
type Seal struct{ s *Session }

// Seal returns what a coord.Session embeds.
func (s *Session) Seal() Seal { return Seal{s} }

func (s Seal) session() *Session { return s.s }

// Of returns the Session behind a coord.Session.
func Of(s Sealed) *Session { return s.session() }

// Open returns a session with its first lease. It owns cfg.Conn, even on failure.
func Open(ctx context.Context, cfg Config) (*Session, error) {
	s := &Session{cfg: cfg, change: newStateChange(Connected)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.grace, s.endGrace = context.WithCancel(context.Background())
	s.close = sync.OnceValue(func() error { return s.shutDown(closeWait) })

	first, err := s.connect(ctx)
	if err != nil {
		_ = s.shutDown(0) // An unused lease owns nothing and expires by itself.
		return nil, err
	}
	states := s.change.follow(context.Background())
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
		l, err := s.openLease(ctx, failures)
		if err == nil {
			return l, nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if driverr.Answered(err) || errors.Is(err, ErrInvalid) {
			return nil, fmt.Errorf("connect%s: %w", s.toHosts(), err)
		}
		if wait.Sleep(ctx, s.backoff(failures)) != nil {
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
		s.workers.Go(l.keepSwept)
		l.keepAlive()
		// This waits for lease.end to finish, so Lost comes before the next lease.
		deadline := l.currentDeadline()
		ended := l
		s.workers.Go(ended.endTickets)
		s.workers.Go(func() { ended.retire(deadline) })
		l = s.reopen()
	}
}

// reopen replaces a lost lease. It returns nil once the session is closed.
func (s *Session) reopen() *lease {
	rider := s.Task(Forever).Rider("")
	for failures := 0; s.ctx.Err() == nil; failures++ {
		l, err := s.openLease(s.ctx, failures)
		if err == nil {
			s.adopt(l)
			return l
		}
		s.setState(Lost, err)
		rider.note(s.ctx, err) // Every call waits for the lease, so this keeps the quicker pace.
		s.debug("coord: no new lease yet", slog.Any("error", err))
		_ = wait.Sleep(s.ctx, s.backoff(failures))
	}
	return nil
}

// adopt makes l the session's lease, whose fortunes are then its state.
func (s *Session) adopt(l *lease) {
	l.endIfLapsed()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.adopted = true
	s.mu.Lock()
	first, closed := s.lease == nil, s.ctx.Err() != nil
	s.lease = l
	s.mu.Unlock()
	switch {
	case closed:
		l.end(errSessionClosed)
	case l.ctx.Err() != nil:
		s.setState(Lost, context.Cause(l.ctx))
	case !first:
		s.setState(Reconnected, nil)
	}
}

// ready returns the lease once the session is healthy. It waits no longer than
// the connect timeout, which makes one failed attempt for a retry policy.
func (s *Session) ready(ctx context.Context) (*lease, error) {
	var expired <-chan time.Time
	for late := false; ; {
		s.endLeaseIfLapsed()
		now := s.status()
		switch {
		case s.ctx.Err() != nil:
			return nil, ErrClosed
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case now.state.healthy():
			return now.lease, nil
		case driverr.Is(now.trouble, driver.ErrDenied, ErrMoved):
			return nil, now.trouble
		case late:
			return nil, s.noConnection(now.trouble)
		case expired == nil:
			expired = time.After(s.cfg.ConnectTimeout)
		}
		select {
		case <-now.over:
		case <-ctx.Done():
		case <-expired:
			late = true
		}
	}
}

func (s *Session) endLeaseIfLapsed() { s.status().lease.endIfLapsed() }

func (s *Session) noConnection(trouble error) error {
	return flat{driver.ErrUnavailable, fmt.Sprintf("%v: no connection%s: %v", driver.ErrUnavailable, s.toHosts(), trouble)}
}

// spawn starts a goroutine that Close waits for, unless Close has begun.
func (s *Session) spawn(f func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.workers.Go(f)
	return true
}

// Timeout returns the timeout granted to the newest lease.
func (s *Session) Timeout() time.Duration { return s.status().lease.timeout }

// Conn returns the session's client.
func (s *Session) Conn() port.Conn { return s.cfg.Conn }

// Lease returns the newest lease, which may have ended.
func (s *Session) Lease() port.Lease { return s.status().lease.port }

// Context ends when the session is closed.
func (s *Session) Context() context.Context { return s.ctx }

// Log returns the session's logger.
func (s *Session) Log() *slog.Logger { return s.cfg.Log }

// Close ends every hold, then the lease, then every goroutine.
func (s *Session) Close() error { return s.close() }

func (s *Session) shutDown(patience time.Duration) error {
	s.mu.Lock()
	s.cancel()
	l := s.lease
	s.mu.Unlock()
	if l != nil {
		l.mu.Lock()
		l.end(errSessionClosed)
		l.mu.Unlock()
	}
	s.setState(Closed, nil)

	giveUp := time.AfterFunc(patience, s.endGrace)
	s.workers.Wait()
	giveUp.Stop()
	s.endGrace()
	return errors.Join(s.closeErr, s.cfg.Conn.Close())
}
