package signpost

import (
	"context"
	"time"
)

// notice is the longest that a lease relies on one reading of the signposts. A command waits
// that long before it takes every lease to have seen what it wrote. No release may rely on a
// reading for longer, or wait for less.
const notice = 10 * time.Second

type noticeKey struct{}

// WithNotice gives a test another notice, for the sessions that are opened and the commands that
// are run with the context. A command's must be at least that of every session.
func WithNotice(ctx context.Context, d time.Duration) context.Context {
	return context.WithValue(ctx, noticeKey{}, d)
}

// Notice returns the context's notice.
func Notice(ctx context.Context) time.Duration {
	if d, ok := ctx.Value(noticeKey{}).(time.Duration); ok {
		return d
	}
	return notice
}
