package postgres

import (
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func (s scene) stepClock(step time.Duration) {
	s.Helper()
	const query = "SELECT extract(epoch FROM now())::bigint"
	before := s.count(query)
	s.Must(s.Server.StepClock(step))
	if moved := time.Duration(s.count(query)-before) * time.Second; (moved - step).Abs() > step.Abs()/2 {
		s.Fatalf("the clock has moved by %v, not %v", moved, step)
	}
}

func TestAHolderIsToldFirstWhenTheClockSteps(t *testing.T) {
	for _, step := range []time.Duration{time.Minute, -time.Minute, -24 * time.Hour} {
		t.Run(step.String(), func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{FakeClock: true}))
			proxy := fixture.Proxy(t, s.Server.Addr())
			hold, rival := s.Lock(s.OpenAt([]string{proxy.Addr()}, brief), "/job"), s.Open()
			won := make(chan error, 1)
			s.Go(func() {
				_, err := rival.Mutex("/job").Lock(s.Ctx)
				if err == nil && (hold.Context().Err() == nil || time.Now().Before(hold.Deadline())) {
					t.Error("the rival holds before the holder's deadline")
				}
				won <- err
			})
			s.AwaitLine(rival.Mutex("/job"), 2)

			s.stepClock(step)
			s.WantErr(fixture.ErrOf(rival.Mutex("/job").TryLock(s.Ctx)), coord.ErrLocked)
			s.Outlast(hold, 4*time.Second)

			proxy.Drop(faultproxy.Both)
			s.stepClock(step)
			s.Must(fixture.Receive(s.Fixture, won, "the rival to hold"))
		})
	}
}
