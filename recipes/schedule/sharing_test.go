package schedule_test

import (
	"context"
	"testing"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/schedule"
)

func TestWhichSchedulesAreTheSame(t *testing.T) {
	ours := func(spec string) schedule.Schedule { return must(schedule.Cron(spec)) }
	theirs := func(spec string) schedule.Schedule { return must(cron.ParseStandard(spec)) }
	for _, c := range []struct {
		a, b schedule.Schedule
		same bool
	}{
		{schedule.Every(time.Minute), ours("@every 60s"), true},
		{ours("@daily"), ours("TZ=UTC  0 0 0 * 1-12 *"), true},
		{ours("@daily"), ours("0 0 * * SUN-SAT"), true},
		{ours("@daily"), ours("0 0 1-31 * MON"), true},
		{ours("@daily"), ours("TZ=Etc/UTC @daily"), true},
		{ours("0 0 1 * *"), ours("0 0 1 * 0-6"), false},
		{theirs("@daily"), theirs("0 0 * * *"), true},
		{schedule.Every(2 * sec), schedule.Every(4 * sec), false},
		{ours("@daily"), ours("TZ=Asia/Tokyo @daily"), false},
		{ours("0 0 * * MON"), ours("0 0 1-31 * MON"), false},
		{theirs("0 2 1,15 * *"), theirs("0 2 1,16 * *"), false},
	} {
		withFleet(t, schedule.Config{When: c.a}, func(f *fleet) {
			f.start("a", 0)
			f.When = c.b
			if f.start("b", 0); c.same {
				f.want()
			} else {
				f.want("blocked")
			}
		})
	}
}

func TestARollingChangeOfTheSchedule(t *testing.T) {
	withFleet(t, schedule.Config{When: schedule.Every(2 * sec)}, func(f *fleet) {
		a1, a2 := f.start("a", 0), f.start("a", 0)
		f.When = schedule.Every(3 * sec)
		f.wantErr(a1.stop(), nil)
		f.start("b", ms)
		f.until(6500 * ms)
		f.wantErr(a2.stop(), nil)
		f.start("b", 0)
		f.until(12500 * ms)
		f.want("blocked", "a2s", "a4s", "a6s", "b9s", "b12s")
	})
}

func TestAnOutageHandsThePathToNoOtherSchedule(t *testing.T) {
	withFleet(t, schedule.Config{When: schedule.Every(time.Hour)}, func(f *fleet) {
		a := f.start("a", 0)
		f.When = eachSecond.When
		b := f.start("b", 0)
		memory.Disconnect(a)
		memory.Disconnect(b)
		f.until(time.Minute)
		memory.Reconnect(b)
		f.until(time.Minute + 8*sec)
		memory.Reconnect(a)
		f.until(61 * time.Minute)
		f.want("blocked", "a1h0m0s")
	})
}

func TestTicksAreMissedWhileThePathIsLocked(t *testing.T) {
	withFleet(t, eachSecond, func(f *fleet) {
		hold := must(f.start("a", 0).Mutex("/job").Lock(f.Context()))
		f.until(3500 * ms)
		f.wantErr(hold.Release(), nil)
		f.want("blocked", "skipped 2 from 1s", "a3s")
	})
}

func TestTokensRiseForWhoeverTakesTheReplicasLockAlone(t *testing.T) {
	withFleet(t, schedule.Config{When: schedule.Every(sec), Grace: time.Hour}, func(f *fleet) {
		var last uint64
		work := func(ctx context.Context, hold coord.Hold) error {
			if hold.Token() <= last {
				f.Errorf("the token %d follows %d", hold.Token(), last)
			}
			last = hold.Token()
			return taking(sec)(ctx, time.Time{}, hold)
		}
		f.Job = func(ctx context.Context, _ time.Time, hold coord.Hold) error { return work(ctx, hold) }
		f.start("", 0)
		mutex := f.start("", 0).Mutex("/job/lock")
		f.until(500 * ms)
		for range 3 { // Each time it joins during a job, behind the other replica.
			time.Sleep(sec + 10*ms)
			f.wantErr(mutex.Do(f.Context(), work), nil)
		}
	})
}
