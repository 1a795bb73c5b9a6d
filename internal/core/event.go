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

// emitLater queues an event for unlock. The caller holds s.mu.
func (s *Session) emitLater(ctx context.Context, e Event) {
	s.queued = append(s.queued, func() { s.emit(ctx, e) })
}

// unlock releases s.mu and then reports the queued events, so that no user code
// runs under the lock, or before every holder has been told of a loss.
func (s *Session) unlock() {
	queued := s.queued
	s.queued = nil
	s.mu.Unlock()
	for _, emit := range queued {
		emit()
	}
}
