package move_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/move"
	"github.com/coord/coord/recipes/barrier"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/recipes/discovery"
	"github.com/coord/coord/recipes/partition"
	"github.com/coord/coord/recipes/presence"
	"github.com/coord/coord/recipes/schedule"
	"github.com/coord/coord/recipes/value"
	"github.com/coord/coord/rig/fixture"
)

func (s *scene) switchPromptly() {
	s.Helper()
	if pause := s.mustSwitch().Pause; pause > timeout/10 {
		s.Errorf("the fleet paused for %v", pause)
	}
}

func TestPartitionsComeBackToTheirWorkers(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		type owner struct {
			id    string
			token uint64
		}
		var mu sync.Mutex
		var owners [12]owner
		for i := range 3 {
			session, id := s.OpenURL(s.pair()), fmt.Sprint("w", i)
			s.later(func(ctx context.Context) error {
				return partition.Run(ctx, session, "/parts", partition.Config{ID: id, Count: len(owners), Own: func(ctx context.Context, n int, hold coord.Hold) {
					mu.Lock()
					owners[n] = owner{id, hold.Token()}
					mu.Unlock()
					<-ctx.Done()
				}})
			})
		}
		settled := func() [len(owners)]owner {
			time.Sleep(4 * timeout)
			mu.Lock()
			defer mu.Unlock()
			return owners
		}
		before := settled()
		s.switchPromptly()
		for n, after := range settled() {
			if after.id != before[n].id || after.token <= before[n].token {
				t.Errorf("partition %d has gone from %v to %v", n, before[n], after)
			}
		}
	})
}

func TestNoTickIsDoubledOrMissed(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		ticks := make(chan time.Time, 100)
		for range 2 {
			session := s.OpenURL(s.pair())
			s.later(func(ctx context.Context) error {
				return schedule.Run(ctx, session, "/cron", schedule.Config{When: schedule.Every(time.Minute), Job: func(_ context.Context, tick time.Time, _ coord.Hold) error {
					ticks <- tick
					return nil
				}})
			})
		}
		last := fixture.Receive(s.Fixture, ticks, "the first tick")
		synctest.Wait()
		s.switchPromptly()
		if next := fixture.Receive(s.Fixture, ticks, "the next tick"); next.Sub(last) != time.Minute {
			t.Errorf("the tick %v follows %v", next, last)
		}
	})
}

// A slowToHear lease learns of a change of the signpost a second late.
type slowToHear struct {
	driver.Lease
	driver.Mover
}

func (l slowToHear) Unwrap() driver.Lease { return l.Lease }

func (l slowToHear) WatchSignpost(ctx context.Context) (driver.Signal, error) {
	changed, err := l.Mover.WatchSignpost(ctx)
	late := make(chan struct{})
	go func() {
		select {
		case <-changed:
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
			close(late)
		case <-ctx.Done():
		}
	}()
	return late, err
}

func TestClientsKeepTheirInstances(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		for _, id := range []string{"a", "b"} {
			registry, err := discovery.New(s.OpenURL(s.pair()), "/services")
			s.Must(err)
			registration, err := registry.Register(s.Ctx, discovery.Instance{Name: "billing", ID: id})
			s.Must(err)
			defer registration.Close()
		}
		slow := side(s.from, func(l driver.Lease) driver.Lease { return slowToHear{l, as[driver.Mover](l)} })
		client, err := coord.OpenDriver(s.Ctx, move.New(slow, move.Side{URL: s.to}).Driver())
		s.Must(err)
		defer client.Close()
		registry, err := discovery.New(client, "/services")
		s.Must(err)
		watching, stop := context.WithTimeout(s.Ctx, 10*timeout)
		defer stop()
		var sizes []int
		watched := s.later(func(context.Context) error {
			for instances, err := range registry.Watch(watching, "billing") {
				if sizes = append(sizes, len(instances)); err != nil {
					return err
				}
			}
			return nil
		})
		synctest.Wait()
		s.switchPromptly()
		if s.Must(fixture.Receive(s.Fixture, watched, "the watch")); !slices.Equal(slices.Compact(sizes), []int{2}) {
			t.Errorf("the lists had the sizes %v", sizes)
		}
	})
}

func TestACopyIsNoNewNode(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		session := s.OpenURL(s.pair())
		gate, err := barrier.New(session, "/gate")
		s.Must(err)
		s.Must(gate.Set(s.Ctx))
		waiter := s.later(gate.Wait)
		view, err := cache.Open(s.Ctx, session, "/gate")
		s.Must(err)
		defer view.Close()
		kinds := make(chan cache.Kind, 10)
		s.Go(func() {
			for e, err := range view.Events(s.Ctx) {
				if err == nil && e.Path != "" {
					kinds <- e.Kind
				}
			}
		})
		synctest.Wait()

		s.mustSwitch()
		got := []cache.Kind{fixture.Receive(s.Fixture, kinds, "the node"), fixture.Receive(s.Fixture, kinds, "its copy")}
		if !slices.Equal(got, []cache.Kind{cache.Created, cache.Changed}) {
			t.Errorf("the cache's events were %v", got)
		}
		time.Sleep(time.Minute)
		s.wantPending(waiter, "Wait")
		s.Must(gate.Remove(s.Ctx))
		s.Must(fixture.Receive(s.Fixture, waiter, "Wait"))
	})
}

// Each blocks with a hold of its own, and calls the session when it gets its cue.
var blockedRecipes = map[string]func(s *scene, session coord.Session, cue <-chan struct{}){
	"a value's turn": func(s *scene, session coord.Session, cue <-chan struct{}) {
		v, err := value.New(session, "/value")
		s.Must(err)
		rival, tries := s.OpenURL(s.pair()), 0
		s.create(rival, "/value", "")
		s.later(func(ctx context.Context) error {
			return fixture.ErrOf(v.Update(ctx, func([]byte) ([]byte, error) {
				if tries++; tries < 3 { // It takes a turn after two lost races.
					return nil, fixture.ErrOf(rival.Nodes().Set(ctx, "/value", nil))
				}
				<-cue
				return nil, nil
			}))
		})
	},
	"the last to leave a double barrier": func(s *scene, session coord.Session, cue <-chan struct{}) {
		d, err := barrier.NewDouble(session, "/double", 1)
		s.Must(err)
		first, err := d.Enter(s.Ctx)
		s.Must(err)
		later, err := presence.Keep(s.Ctx, session, "/double/z", nil) // Its name sorts after any member's.
		s.Must(err)
		s.later(first.Leave)
		s.Go(func() {
			<-cue
			_ = later.Close()
		})
	},
}

func TestRecipesDoNotHoldUpTheSwitch(t *testing.T) {
	for name, block := range blockedRecipes {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(s *scene) {
				s.start()
				session, cue := s.OpenURL(s.pair()), make(chan struct{})
				block(s, session, cue)
				time.Sleep(time.Second)
				hold := s.lock(session, "/cue")
				context.AfterFunc(hold.Context(), func() {
					close(cue)
					_ = hold.Release()
				})
				s.switchPromptly()
			})
		})
	}
}
