package schedule_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/skew"
	"github.com/coord/coord/recipes/schedule"
)

// The conformance suite has the cases that depend on a backend. These run on a fake clock.

const (
	ms   = time.Millisecond
	sec  = time.Second
	year = 365 * 24 * time.Hour
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A fleet is the replicas of one schedule, and a log of their jobs and events. Times
// count from the test's start.
type fleet struct {
	*testing.T
	schedule.Config
	url   string
	began time.Time

	mu  sync.Mutex
	log []string

	turns atomic.Int64 // holds of the replicas' lock
}

func withFleet(t *testing.T, cfg schedule.Config, test func(f *fleet)) {
	schedule.RankByAge(t)
	synctest.Test(t, func(t *testing.T) { test(&fleet{T: t, Config: cfg, url: memory.NewURL(), began: time.Now()}) })
}

var eachSecond = schedule.Config{When: schedule.Every(sec)}

func (f *fleet) logf(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.log = append(f.log, fmt.Sprintf(format, args...))
}

func (f *fleet) hear(_ context.Context, e coord.Event) {
	switch tick := e.Tick.Sub(f.began); e.Kind {
	case coord.EventAcquired:
		if e.Path == "/job/lock" {
			f.turns.Add(1)
		}
	case coord.EventTickSkipped:
		f.logf("skipped %d from %v", e.Count, tick)
	case coord.EventTickLate:
		f.logf("late %v", tick)
	case coord.EventTickFailed:
		f.logf("failed %v: %v", tick, strings.TrimPrefix(e.Err.Error(), "coord: "))
	case coord.EventClockBehind:
		f.logf("behind")
	case coord.EventBlocked:
		f.logf("blocked")
	default:
	}
}

func (f *fleet) until(d time.Duration) {
	time.Sleep(time.Until(f.began.Add(d)))
	synctest.Wait()
}

// want compares what has been logged since the last call.
func (f *fleet) want(want ...string) {
	f.Helper()
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.log, want) {
		f.Errorf("at %v:\n got %q\nwant %q", time.Since(f.began), f.log, want)
	}
	f.log = nil
}

type replica struct {
	coord.Session
	cancel context.CancelFunc
	wait   func() error // for Run's result
}

func (r replica) stop() error {
	r.cancel()
	return r.wait()
}

// start adds a replica whose clock is ahead by so much. Its jobs log their start.
func (f *fleet) start(name string, ahead time.Duration) replica {
	s := must(coord.Open(f.Context(), f.url, coord.WithHook(f.hear), coord.WithConnectTimeout(sec), coord.WithRetryPolicy(coord.RetryOneTime(ms))))
	ctx, cancel := context.WithCancel(skew.With(f.Context(), ahead))
	cfg, work, result := f.Config, f.Job, make(chan error, 1)
	cfg.Job = func(ctx context.Context, tick time.Time, hold coord.Hold) error {
		f.logf("%s%v", name, tick.Sub(f.began))
		if work == nil {
			return nil
		}
		return work(ctx, tick, hold)
	}
	go func() {
		defer func() {
			if v := recover(); v != nil {
				result <- fmt.Errorf("panic: %v", v)
			}
		}()
		result <- schedule.Run(ctx, s, "/job", cfg)
	}()
	r := replica{s, cancel, sync.OnceValue(func() error { return <-result })}
	f.Cleanup(func() {
		s.Close()
		_ = r.stop()
	})
	synctest.Wait()
	return r
}

func (f *fleet) wantErr(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Errorf("got the error %v, want %v", err, want)
	}
}

// taking returns a job that lasts for d, or until its hold ends, and succeeds either way.
func taking(d time.Duration) func(context.Context, time.Time, coord.Hold) error {
	return func(ctx context.Context, _ time.Time, _ coord.Hold) error {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return nil
	}
}

func TestSkewedReplicasRestartedInTurn(t *testing.T) {
	withFleet(t, eachSecond, func(f *fleet) {
		var last uint64
		f.Job = func(ctx context.Context, tick time.Time, hold coord.Hold) error {
			if hold.Token() <= last || tick.Location() != time.UTC {
				f.Errorf("%v has the token %d after %d", tick, hold.Token(), last)
			}
			last = hold.Token()
			return taking(150*ms)(ctx, tick, hold)
		}
		start := func(i int) replica { return f.start("", time.Duration(i-1)*400*ms) }
		replicas := []replica{start(0), start(1), start(2)}
		for i := 0; time.Since(f.began) < 198*sec; i = (i + 1) % 3 {
			f.wantErr(replicas[i].stop(), nil)
			time.Sleep(730 * ms)
			replicas[i] = start(i)
		}
		f.until(200500 * ms)
		var want []string
		for i := range 201 { // The slowest clock made the record, before the tick at zero.
			want = append(want, fmt.Sprint(time.Duration(i)*sec))
		}
		f.want(want...)
	})
}

func TestMissedTicks(t *testing.T) {
	for name, c := range map[string]struct {
		cfg  schedule.Config
		back time.Duration
		want []string
	}{
		"skipped":           {eachSecond, 5500 * ms, []string{"skipped 4 from 1s", "5s"}},
		"the newest kept":   {schedule.Config{When: schedule.Every(sec), CatchUp: 2}, 5500 * ms, []string{"skipped 2 from 1s", "late 3s", "3s", "late 4s", "4s", "5s"}},
		"all kept":          {schedule.Config{When: schedule.Every(sec), CatchUp: math.MaxInt}, 3 * sec, []string{"late 1s", "1s", "late 2s", "2s", "3s"}},
		"within a minute":   {schedule.Config{When: schedule.Every(time.Hour)}, 61 * time.Minute, []string{"1h0m0s"}},
		"after a minute":    {schedule.Config{When: schedule.Every(time.Hour)}, 62 * time.Minute, []string{"skipped 1 from 1h0m0s"}},
		"a long grace":      {schedule.Config{When: schedule.Every(sec), Grace: 2 * sec}, 5500 * ms, []string{"skipped 3 from 1s", "4s", "5s"}},
		"a short grace":     {schedule.Config{When: schedule.Every(sec), Grace: ms, CatchUp: 1}, 2500 * ms, []string{"skipped 1 from 1s", "late 2s", "2s"}},
		"billions of ticks": {schedule.Config{When: schedule.Every(ms), CatchUp: 1}, year, []string{"skipped 10000 from 1ms", "late 8759h59m59.999s", "8759h59m59.999s", "8760h0m0s"}},
		"the library's":     {schedule.Config{When: must(cron.ParseStandard("0 2 * * *")), CatchUp: 1}, 60 * time.Hour, []string{"skipped 2 from 2h0m0s", "late 50h0m0s", "50h0m0s"}},
		"a relative one":    {schedule.Config{When: cron.Every(2 * sec)}, 9 * sec, []string{"skipped 3 from 2s", "8s"}},
	} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, c.cfg, func(f *fleet) {
				f.start("", 0).Close()
				f.until(c.back)
				f.start("", 0)
				f.want(c.want...)
				f.start("", 0)
				f.want()
			})
		})
	}
}

func TestJobsNeverOverlap(t *testing.T) {
	withFleet(t, eachSecond, func(f *fleet) {
		f.Job = taking(2500 * ms)
		f.start("a", 0)
		f.start("b", -ms)
		f.until(3600 * ms)
		f.want("a1s", "skipped 1 from 2s", "b3s")
	})
}

func TestAStopLetsTheJobFinish(t *testing.T) {
	withFleet(t, eachSecond, func(f *fleet) {
		f.Job = taking(500 * ms)
		a := f.start("a", 0)
		f.start("b", -ms)
		f.until(1100 * ms)
		if f.wantErr(a.stop(), nil); time.Since(f.began) != 1500*ms {
			f.Errorf("Run returned at %v", time.Since(f.began))
		}
		f.until(2300 * ms)
		f.want("a1s", "b2s")
	})
}

func TestAStoppingJobMayHandItsTickBack(t *testing.T) {
	withFleet(t, eachSecond, func(f *fleet) {
		f.Job = func(context.Context, time.Time, coord.Hold) error {
			time.Sleep(200 * ms)
			return context.Canceled
		}
		a := f.start("a", 0)
		f.until(2100 * ms)
		f.wantErr(a.stop(), nil)
		f.start("b", 0)
		f.want("a1s", "failed 1s: context canceled", "a2s", "failed 2s: context canceled", "b2s")
	})
}

func TestALostTickIsRunAgainHoweverLate(t *testing.T) {
	withFleet(t, schedule.Config{When: schedule.Every(time.Hour), Job: taking(10 * time.Minute)}, func(f *fleet) {
		a := f.start("a", 0)
		f.until(65 * time.Minute)
		memory.Disconnect(a)
		f.until(70 * time.Minute)
		f.start("b", 0)
		memory.Reconnect(a)
		f.until(90 * time.Minute)
		f.want("a1h0m0s", "failed 1h0m0s: hold lost: the lease was not renewed in time", "b1h0m0s")
	})
}

func TestATickThatFinishesInAnOutage(t *testing.T) {
	cutOff := func(f *fleet) replica {
		a := f.start("a", 0)
		f.until(time.Hour + 500*ms)
		memory.Disconnect(a)
		return a
	}
	hourly := schedule.Config{When: schedule.Every(time.Hour), Job: taking(sec)}
	for name, outage := range map[string]time.Duration{"is recorded on the same lease": 5 * sec, "is recorded on the next lease": time.Minute} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, hourly, func(f *fleet) {
				a := cutOff(f)
				time.Sleep(outage)
				memory.Reconnect(a)
				f.until(90 * time.Minute)
				f.wantErr(a.stop(), nil)
				f.start("b", 0)
				f.want("a1h0m0s")
			})
		})
	}
	t.Run("fails a stop", func(t *testing.T) {
		withFleet(t, hourly, func(f *fleet) { f.wantErr(cutOff(f).stop(), coord.ErrLost) })
	})
}

func TestAJobThatFailsPanicsOrReleasesHasFinished(t *testing.T) {
	withFleet(t, eachSecond, func(f *fleet) {
		f.Job = func(_ context.Context, tick time.Time, hold coord.Hold) error {
			switch tick.Second() {
			case 1:
				hold.Release()
				time.Sleep(500 * ms)
			case 2:
				return errors.New("no money")
			case 3:
				panic("oh")
			}
			return nil
		}
		a := f.start("a", 0)
		f.start("b", -ms)
		if err := a.wait(); fmt.Sprint(err) != "panic: oh" {
			f.Errorf("Run ended with %v", err)
		}
		f.until(4500 * ms)
		f.want("a1s", "a2s", "failed 2s: no money", "a3s", "failed 3s: schedule: the job panicked", "b4s")
	})
}

func TestAClockFarAheadDoesNotStallTheOthers(t *testing.T) {
	withFleet(t, schedule.Config{When: schedule.Every(time.Hour)}, func(f *fleet) {
		f.start("a", 0)
		wrong := f.start("wrong", 3*time.Hour)
		f.until(sec)
		f.wantErr(wrong.stop(), nil)
		f.want("skipped 2 from 1h0m0s", "wrong3h0m0s")
		f.until(270 * time.Minute)
		f.want("behind", "a1h0m0s", "a2h0m0s", "a4h0m0s")
	})
}

func TestAClockFarBehindRunsNothing(t *testing.T) {
	withFleet(t, eachSecond, func(f *fleet) {
		a := f.start("a", 0)
		f.until(2500 * ms)
		f.wantErr(a.stop(), nil)
		f.start("wrong", -30*year)
		f.until(time.Hour)
		f.want("a1s", "a2s", "behind")
	})
}

func TestEventsOfATick(t *testing.T) {
	withFleet(t, eachSecond, func(f *fleet) {
		s := must(coord.Open(f.Context(), f.url, coord.WithHook(func(_ context.Context, e coord.Event) {
			if e.Kind != coord.EventState {
				path, _, _ := strings.Cut(e.Path, "replicas/")
				f.logf("%v %s %s %v", e.Kind, e.Entry, path, e.Duration)
			}
		})))
		defer s.Close()
		ctx, cancel := context.WithTimeout(f.Context(), 1500*ms)
		defer cancel()
		f.wantErr(schedule.Run(ctx, s, "/job", schedule.Config{When: f.When, Job: taking(7 * ms)}), nil)
		f.want("acquired replica /job/ 0s", "acquired tick /job/lock 0s", "acquired tick /job 0s",
			"released tick /job 7ms", "released tick /job/lock 7ms", "tick ran tick /job 7ms", "released replica /job/ 1.5s")
	})
}

func TestRunEndsWithItsSession(t *testing.T) {
	for _, at := range []time.Duration{500 * ms, 1100 * ms} {
		withFleet(t, schedule.Config{When: schedule.Every(sec), Job: taking(time.Hour)}, func(f *fleet) {
			a := f.start("a", 0)
			f.until(at)
			a.Close()
			if f.wantErr(a.wait(), coord.ErrClosed); time.Since(f.began) != at {
				f.Errorf("Run returned at %v, want %v", time.Since(f.began), at)
			}
		})
	}
}

func TestAnOperatorChangesTheRecord(t *testing.T) {
	withFleet(t, eachSecond, func(f *fleet) {
		f.Job = taking(200 * ms)
		a := f.start("a", 0)
		f.until(1100 * ms)
		f.wantErr(a.Nodes().Delete(f.Context(), "/job/record"), nil)
		f.until(2500 * ms)
		must(a.Nodes().Set(f.Context(), "/job/record", []byte("{}")))
		if err := a.wait(); !strings.Contains(fmt.Sprint(err), `"/job/record" is malformed`) {
			f.Errorf("Run ended with %v", err)
		}
		f.want("a1s", "a2s")
	})
}

type nextFunc func(time.Time) time.Time

func (f nextFunc) Next(t time.Time) time.Time { return f(t) }

func TestAScheduleThatIsOverIsCaughtUp(t *testing.T) {
	withFleet(t, schedule.Config{CatchUp: 1}, func(f *fleet) {
		f.When = nextFunc(func(t time.Time) (next time.Time) {
			if only := f.began.Add(sec); t.Before(only) {
				next = only
			}
			return next
		})
		f.start("a", 0).Close()
		f.until(time.Hour)
		b := f.start("b", 0)
		f.until(2 * time.Hour)
		f.wantErr(b.stop(), nil)
		f.want("late 1s", "b1s")
	})
}

func TestBadInputIsRefusedAtTheStart(t *testing.T) {
	withFleet(t, eachSecond, func(f *fleet) {
		s, job := must(coord.Open(f.Context(), f.url)), taking(0)
		defer s.Close()
		for _, cfg := range []schedule.Config{
			{Job: job},
			{When: f.When},
			{When: f.When, Job: job, CatchUp: -1},
			{When: f.When, Job: job, Grace: -1},
			{When: schedule.Every(0), Job: job},
			{When: schedule.Every(-sec), Job: job},
			{When: must(cron.ParseStandard("0 0 30 2 *")), Job: job},
		} {
			f.wantErr(schedule.Run(f.Context(), s, "/job", cfg), coord.ErrInvalid)
		}
		good := schedule.Config{When: f.When, Job: job}
		f.wantErr(schedule.Run(f.Context(), nil, "/job", good), coord.ErrInvalid)
		for _, path := range []string{"", "/", "job", strings.Repeat("/a", 32)} {
			f.wantErr(schedule.Run(f.Context(), s, path, good), coord.ErrInvalid)
		}
		if children := must(s.Nodes().Children(f.Context(), "/")); len(children) > 0 {
			f.Errorf("%q have been made", children)
		}
	})
}

// locksOnly is a backend whose leases have no optional abilities.
type locksOnly struct{ driver.Conn }

func (locksOnly) Connect(cfg driver.Config) (driver.Conn, error) {
	d, _ := driver.Lookup("mem")
	cfg.Hosts = []string{strings.TrimPrefix(memory.NewURL(), "mem://")}
	conn, err := d.Connect(cfg)
	return locksOnly{conn}, err
}

func (c locksOnly) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	lease, err := c.Conn.OpenLease(ctx, notify)
	return struct{ driver.Lease }{lease}, err
}

func TestABackendWithoutNodesIsRefusedAtOnce(t *testing.T) {
	withFleet(t, eachSecond, func(f *fleet) {
		s := must(coord.OpenDriver(f.Context(), locksOnly{}))
		defer s.Close()
		err := schedule.Run(f.Context(), s, "/job", schedule.Config{When: f.When, Job: taking(0)})
		if f.wantErr(err, errors.ErrUnsupported); time.Since(f.began) > 0 {
			f.Errorf("Run returned at %v", time.Since(f.began))
		}
	})
}
