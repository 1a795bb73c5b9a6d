package schedule_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/schedule"
)

var eachMinute = schedule.Config{When: schedule.Every(time.Minute)}

// startMore adds n replicas, which are named b, c and so on in the order of their ranks.
func (f *fleet) startMore(n int) (replicas []replica) {
	for i := range n {
		replicas = append(replicas, f.start(string(rune('b'+i)), 0))
	}
	return replicas
}

func (f *fleet) wantTurns(want int64) {
	f.Helper()
	if got := f.turns.Load(); got != want {
		f.Errorf("the replicas have taken %d turns, want %d", got, want)
	}
}

func TestOneReplicaClaimsATick(t *testing.T) {
	withFleet(t, eachMinute, func(f *fleet) {
		f.start("a", 0)
		f.startMore(19)
		f.until(170 * sec)
		f.want("a1m0s", "a2m0s")
		f.wantTurns(2)
	})
}

func TestTheNextReplicaTakesOverFromAClaimant(t *testing.T) {
	for name, c := range map[string]struct {
		behind time.Duration
		strike func(replica)
	}{
		"that is cut off":    {0, func(a replica) { memory.Disconnect(a) }},
		"that has stopped":   {0, func(a replica) { _ = a.stop() }},
		"whose clock is off": {30 * sec, func(replica) {}},
	} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, eachMinute, func(f *fleet) {
				f.until(40 * sec)
				a := f.start("a", -c.behind)
				f.startMore(19)
				f.until(59 * sec)
				c.strike(a)
				f.until(61 * sec)
				f.want("b1m0s")
				f.until(110 * sec)
				f.want()
				f.wantTurns(1)
			})
		})
	}
}

func TestASlowClockDoesNotMakeFrequentTicksLate(t *testing.T) {
	withFleet(t, eachSecond, func(f *fleet) {
		f.start("b", 0).Close()
		f.start("a", -5*sec)
		f.startMore(5)
		f.until(3500 * ms)
		f.want("b1s", "b2s", "b3s")
		f.wantTurns(3)
	})
}

func TestTheLastReplicaIsInTimeIfAllOthersAreCutOff(t *testing.T) {
	withFleet(t, eachSecond, func(f *fleet) {
		for _, r := range f.startMore(20)[:19] {
			memory.Disconnect(r)
		}
		f.until(3900 * ms)
		f.want("u1s", "u2s", "u3s")
	})
}

func TestOneReplicaStandsByDuringALongJob(t *testing.T) {
	withFleet(t, schedule.Config{When: schedule.Every(time.Hour), Job: taking(20 * time.Minute)}, func(f *fleet) {
		a := f.start("a", 0)
		others := f.startMore(19)
		wantInLine := func() {
			if line := must(others[18].Mutex("/job/lock").Participants(f.Context())); len(line) != 2 {
				f.Errorf("at %v, %d replicas are in line", time.Since(f.began), len(line))
			}
		}
		f.until(65 * time.Minute)
		wantInLine()
		a.Close()
		f.until(70 * time.Minute)
		wantInLine()
		f.until(100 * time.Minute)
		f.wantTurns(3)
	})
}

func TestATickIsNotMissedBehindEntriesThatGoJustInTime(t *testing.T) {
	withFleet(t, schedule.Config{When: schedule.Every(time.Minute), Grace: 20 * sec}, func(f *fleet) {
		f.until(40 * sec)
		f.start("a", -30*sec)
		f.start("b", -30*sec)
		f.start("z", 0)
		f.until(59 * sec)
		other := must(coord.Open(f.Context(), f.url))
		defer other.Close()
		for range 2 { // They stand for the entries of dead replicas.
			go func() { _, _ = other.Mutex("/job/lock").Lock(f.Context()) }()
		}
		f.until(77 * sec)
		other.Close()
		f.until(80 * sec)
		f.want("z1m0s")
	})
}

func TestReplicasLineUpAfreshAfterAnOutage(t *testing.T) {
	withFleet(t, schedule.Config{When: schedule.Every(5 * sec), Grace: time.Minute}, func(f *fleet) {
		replicas := f.startMore(20)
		f.until(4 * sec)
		for _, r := range replicas {
			memory.Disconnect(r)
		}
		f.until(9500 * ms)
		for _, r := range replicas {
			memory.Reconnect(r)
		}
		f.until(14 * sec)
		f.wantTurns(2)
	})
}

func TestAReplicaWhoseChildIsDeletedEntersTheRosterAgain(t *testing.T) {
	withFleet(t, schedule.Config{When: schedule.Every(time.Hour)}, func(f *fleet) {
		nodes := f.start("a", 0).Nodes()
		f.wantErr(nodes.Delete(f.Context(), "/job/replicas/"+must(nodes.Children(f.Context(), "/job/replicas"))[0]), nil)
		f.until(65 * sec)
		if live := must(nodes.Children(f.Context(), "/job/replicas")); len(live) != 1 {
			f.Errorf("the roster has %q", live)
		}
	})
}

func TestSchedulesAreSpreadOverTheReplicas(t *testing.T) {
	const replicas, schedules = 4, 200
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 90*sec)
		defer cancel()
		url := memory.NewURL()
		var ran [replicas][schedules]bool
		var runs sync.WaitGroup
		for i := range replicas {
			s := must(coord.Open(ctx, url))
			defer s.Close()
			for j := range schedules {
				cfg := eachMinute
				cfg.Job = func(context.Context, time.Time, coord.Hold) error { ran[i][j] = true; return nil }
				runs.Go(func() { _ = schedule.Run(ctx, s, fmt.Sprint("/job", j), cfg) })
			}
		}
		runs.Wait()
		for i := range replicas {
			jobs := 0
			for _, here := range ran[i] {
				if here {
					jobs++
				}
			}
			if jobs < 15 { // A fair share of 50 falls that short once in billions of runs.
				t.Errorf("replica %d has run %d of %d jobs", i, jobs, schedules)
			}
		}
	})
}
