//go:build !linux

package faultproxy

import (
	"context"
	"time"

	"github.com/coord/coord/internal/wait"
)

// An alarm waits for a moment.
type alarm struct{}

func (alarm) wait(ctx context.Context, until time.Time) { _ = wait.Sleep(ctx, time.Until(until)) }

func (alarm) close() {}
