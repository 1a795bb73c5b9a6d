//go:build unix

package schedules

import (
	"context"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/schedule"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A native lock needs the key that is the schedule's own node.
func TestAScheduleRunsWithNativeLocks(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, testserver.Shared(t, testserver.Consul), time.Minute)
	ctx, stop := context.WithCancel(f.Ctx)
	defer stop()
	f.Must(schedule.Run(ctx, f.OpenURL(f.URL("native_locks=true")), path, schedule.Config{
		When:  schedule.Every(interval),
		Grace: time.Hour,
		Job: func(context.Context, time.Time, coord.Hold) error {
			stop()
			return nil
		},
	}))
	f.Must(f.Ctx.Err())
}
