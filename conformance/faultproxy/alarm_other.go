//go:build !linux

package faultproxy

import (
	"context"
	"time"
)

// An alarm waits for a moment.
type alarm struct{}

func (alarm) wait(ctx context.Context, until time.Time) { sleep(ctx, time.Until(until)) }

func (alarm) close() {}
