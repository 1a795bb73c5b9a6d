package core

import (
	"context"
	"log/slog"
	"time"

	"github.com/coord/coord/driver"
)

// EventKind mirrors coord.EventKind.
type EventKind int

// The kinds of event.
const (
	EventAcquired EventKind = iota + 1
	EventGaveUp
	EventReleased
	EventLost
	EventElected
	EventDeposed
	EventRetry
	EventState
)

func (k EventKind) String() string {
	if k < EventAcquired || k > EventState {
		return "unknown"
	}
	return [...]string{"acquired", "gave up", "released", "lost", "elected", "deposed", "retry", "state"}[k-EventAcquired]
}

// Event mirrors coord.Event.
type Event struct {
	Kind     EventKind
	Path     string
	Lock     driver.Kind
	Token    uint64
	Duration time.Duration
	State    State
	Err      error
}

// emit reports an event. The caller does not hold s.mu.
func (s *Session) emit(ctx context.Context, e Event) {
	level := slog.LevelDebug
	switch e.Kind {
	case EventLost:
		level = slog.LevelWarn
	case EventState, EventElected, EventDeposed:
		level = slog.LevelInfo
	default:
	}
	if s.cfg.Log.Enabled(ctx, level) {
		s.cfg.Log.LogAttrs(ctx, level, "coord: "+e.Kind.String(), e.attrs()...)
	}
	for _, hook := range s.cfg.Hooks {
		hook(ctx, e)
	}
}

func (e Event) attrs() []slog.Attr {
	if e.Kind == EventState {
		return []slog.Attr{slog.String("state", e.State.String())}
	}
	attrs := []slog.Attr{slog.String("path", e.Path), slog.Duration("duration", e.Duration)}
	if e.Token != 0 {
		attrs = append(attrs, slog.Uint64("token", e.Token))
	}
	if e.Err != nil {
		attrs = append(attrs, slog.String("error", e.Err.Error()))
	}
	return attrs
}

// report queues an event about a ticket, whose Duration began at since. The
// caller holds s.mu.
func (t *ticket) report(ctx context.Context, kind EventKind, since time.Time, err error) {
	s := t.session()
	if len(s.cfg.Hooks) == 0 && s.cfg.Log.Handler() == slog.DiscardHandler {
		return
	}
	e := Event{Kind: kind, Path: t.claim.Path, Lock: t.claim.Kind, Token: t.token(), Duration: time.Since(since), Err: err}
	// While the queue is not empty, another goroutine is draining it, in order.
	if t.events = append(t.events, func() { s.emit(ctx, e) }); len(t.events) == 1 {
		s.reporting = append(s.reporting, t)
	}
}

// unlock releases s.mu and then emits the queued events, so that no user code
// runs under the lock, or before every holder has been told of a loss.
func (s *Session) unlock() {
	reporting := s.reporting
	s.reporting = nil
	for _, t := range reporting {
		for ; len(t.events) > 0; t.events = t.events[1:] {
			emit := t.events[0]
			s.mu.Unlock()
			emit()
			s.mu.Lock()
		}
	}
	s.mu.Unlock()
}
