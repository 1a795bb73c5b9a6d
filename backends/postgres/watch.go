package postgres

import (
	"bytes"
	"context"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// A subject is what a watch is about.
type subject struct {
	channel string
	topic   topic
	key     []byte
	// entries says that the watch is about some entries of a line, and so needs no ask about the whole line.
	entries bool
}

func (l *lease) subject(t topic, key []byte) subject {
	return subject{channel: t.channel(l.salt, key), topic: t, key: key}
}

// A watch passes on the changes of a subject.
type watch struct {
	subject subject
	channel *channel
	hear    func(change)

	ctx context.Context // ends with the caller's, or as soon as a change could be missed
	end context.CancelCauseFunc
}

// watch calls hear, which must not block, with each later change of a subject and perhaps some earlier ones.
// The watch that it returns may be over already.
func (l *lease) watch(ctx context.Context, s subject, hear func(*watch, change)) (*watch, error) {
	w := &watch{subject: s}
	w.ctx, w.end = context.WithCancelCause(ctx)
	w.hear = func(c change) {
		if bytes.HasPrefix(c.Key, s.key) { // Anyone who knows a channel can send on it.
			hear(w, c)
		}
	}
	l.watcher.add(w)
	stop := context.AfterFunc(l.alive, func() { w.end(driver.ErrLeaseGone) })
	context.AfterFunc(w.ctx, func() {
		stop()
		l.watcher.remove(w)
	})
	if err := context.Cause(l.alive); err != nil {
		w.end(driver.ErrLeaseGone)
		return nil, driver.ErrLeaseGone
	}
	if !wait.Closed(w.channel.tuned) && wait.For(w.ctx, w.channel.tuned) != nil && !wait.Closed(w.channel.tuned) {
		return nil, driver.NotApplied(context.Cause(w.ctx))
	}
	return w, nil
}

// heard is the cause of a watch that has ended with the change that it was waiting for.
type heard struct{ change change }

func (*heard) Error() string { return "the watch has heard of a change" }

// watchUntil returns a watch that ends with the first change that is wanted.
func (l *lease) watchUntil(ctx context.Context, s subject, wanted func(change) bool) (*watch, error) {
	return l.watch(ctx, s, func(w *watch, c change) {
		if wanted(c) {
			w.end(&heard{c})
		}
	})
}

// await waits for the end of a watch, and returns the change that has ended it, if any has.
func (w *watch) await() change {
	<-w.ctx.Done()
	if cause, ok := context.Cause(w.ctx).(*heard); ok { //nolint:errorlint // It is never wrapped.
		return cause.change
	}
	return change{}
}

// signal returns a Signal for the first change of a topic that is wanted.
func (l *lease) signal(ctx context.Context, t topic, key []byte, wanted func(change) bool) (driver.Signal, error) {
	w, err := l.watchUntil(ctx, l.subject(t, key), wanted)
	if err != nil {
		return nil, err
	}
	return w.ctx.Done(), nil
}
