package core_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
)

var seeds = flag.Int("seeds", 48, "how many seeds TestStress runs")

const (
	stressPath     = "/lock"
	fencedPath     = "/data"
	downgraded     = "-down"
	permits        = 2
	sessionTimeout = 6 * time.Second
	longestHold    = 80 * time.Millisecond
	// prompt is ample for a hand-off where nothing fails, and well short of the
	// periodic listing that would hide a lost wake-up.
	prompt = time.Second
)

// TestStress has contenders on several sessions fight over one path through a
// hostile network. A seed fixes the setting; the scheduler adds to it.
func TestStress(t *testing.T) {
	mixes := [][]driver.Kind{
		{driver.Lock},
		{driver.Read, driver.Write},
		{driver.Lock, driver.Latch, driver.Read, driver.Read, driver.Write},
		{driver.Permit},
	}
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				s := &stress{
					dice:      &dice{rand: rand.New(rand.NewPCG(uint64(seed), 0))},
					kinds:     mixes[seed%4],
					lossy:     seed/4%3 > 0,
					outages:   seed/4%3 > 1,
					deletions: seed/12%2 > 0,
				}
				s.run(t)
			})
		})
	}
}

type stress struct {
	*dice
	kinds                     []driver.Kind
	lossy, outages, deletions bool

	ref      *referee
	store    string
	conns    []*chaosConn
	inFlight sync.WaitGroup
}

func (s *stress) open(t *testing.T) *core.Session {
	conn := &chaosConn{Conn: connect(t, s.store, sessionTimeout), dice: s.dice, inFlight: &s.inFlight}
	session := open(t, conn, s.below(8))
	w := weather{delay: time.Millisecond + s.upTo(8*time.Millisecond), slow: s.below(15)}
	if s.lossy {
		w.failing = 1 + s.below(20)
	}
	conn.setWeather(w)
	s.conns = append(s.conns, conn)
	return session
}

func (s *stress) run(t *testing.T) {
	s.store = newStore()
	server, err := connect(t, s.store, 24*time.Hour).OpenLease(t.Context(), func(error) {})
	if err == nil {
		_, err = server.(driver.Nodes).Create(t.Context(), fencedPath, driver.CreateRequest{})
	}
	if err != nil {
		t.Fatal(err)
	}
	s.ref = &referee{
		t: t, server: server, began: time.Now(),
		holding: map[*core.Hold]core.Claim{}, highest: map[driver.Kind]uint64{}, deleted: map[uint64]deletion{},
	}
	t.Cleanup(s.inFlight.Wait)

	patience, giveUp := context.WithTimeout(t.Context(), 5*time.Minute)
	defer giveUp()
	var contenders, others sync.WaitGroup
	sessions := make([]*core.Session, 1+s.below(4))
	for i := range sessions {
		sessions[i] = s.open(t)
		for worker := range 2 + s.below(4) {
			contenders.Go(func() {
				for round := range 8 {
					s.contend(patience, sessions[i], fmt.Sprintf("%c%d.%d", 'A'+i, worker, round))
				}
			})
		}
	}
	running, finish := context.WithCancel(t.Context())
	others.Go(func() { s.meddle(running) })
	others.Go(func() { s.detectStalls(running) })
	contenders.Wait()
	finish()
	others.Wait()

	for _, conn := range s.conns {
		conn.setWeather(weather{})
	}
	time.Sleep(3 * sessionTimeout)
	s.ref.locked(func() {
		if len(s.ref.line()) > 0 {
			s.ref.fail("entries are left")
		}
	})
	for _, session := range sessions {
		h, err := session.Acquire(t.Context(), core.Claim{Path: stressPath, Kind: driver.Lock, NoWait: true})
		if err != nil {
			t.Fatalf("once all is calm: %v", err)
		}
		_ = h.Release()
		if n := session.LinesKept(); n > 0 {
			t.Errorf("an idle session keeps %d lines", n)
		}
	}
}

// meddle deletes entries and cuts sessions off, some for longer than their timeout.
func (s *stress) meddle(ctx context.Context) {
	for cuts := 0; wait(ctx, s.upTo(200*time.Millisecond)); {
		if s.deletions {
			s.ref.deleteEntry(s.dice)
		}
		if s.outages && cuts < 4 && s.percent(15) {
			cuts++
			i, d := s.below(len(s.conns)), s.upTo(2*sessionTimeout)
			s.ref.locked(func() { s.ref.note("%c is cut off for %v", 'A'+i, d) })
			s.conns[i].cut(d)
		}
	}
}

// detectStalls fails if one entry stays at the head of the line for no reason.
func (s *stress) detectStalls(ctx context.Context) {
	limit := prompt
	if s.lossy {
		limit = 5 * sessionTimeout
	}
	var head string
	for since := time.Now(); wait(ctx, limit/10); {
		s.ref.locked(func() {
			switch line := s.ref.line(); {
			case len(line) == 0:
			case line[0].Name != head:
				head, since = line[0].Name, time.Now()
			case time.Since(since) > limit:
				s.ref.fail("%s has been at the head for %v", line[0].Data, time.Since(since))
			}
		})
	}
}

func wait(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// contend makes one claim, and holds it for a while if it is granted.
func (s *stress) contend(patience context.Context, session *core.Session, id string) {
	time.Sleep(s.upTo(20 * time.Millisecond))
	c := core.Claim{Path: stressPath, Kind: s.kinds[s.below(len(s.kinds))], ID: id, NoWait: s.percent(15)}
	switch c.Kind {
	case driver.Latch:
		c.Role = core.Leader
	case driver.Permit:
		c.Role, c.Limit = core.Permittee, permits
	default:
	}
	ctx := patience
	if s.percent(30) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.upTo(100*time.Millisecond))
		defer cancel()
	}
	h, err := session.Acquire(ctx, c)
	if err != nil {
		s.ref.locked(func() {
			s.ref.note("%s gives up: %v", id, err)
			excused := c.NoWait && errors.Is(err, core.ErrLocked) || errors.Is(err, ctx.Err()) ||
				(s.lossy || s.deletions) && errors.Is(err, driver.ErrUnavailable)
			if !excused || patience.Err() != nil {
				s.ref.fail("%s failed: %v", id, err)
			}
		})
		return
	}
	s.ref.granted(c, h, nil)
	switch {
	case c.Kind == driver.Write && s.percent(50):
		h = s.downgrade(session, c, h)
	case c.Kind != driver.Read && c.Kind != driver.Permit && s.percent(30):
		s.write(session, h)
	}
	s.hold(h)
}

// downgrade returns the read hold that replaces a write hold, or else that one.
func (s *stress) downgrade(session *core.Session, c core.Claim, writer *core.Hold) *core.Hold {
	ctx, cancel := context.WithTimeout(writer.Context(), s.upTo(60*time.Millisecond))
	defer cancel()
	c.Kind, c.ID = driver.Read, c.ID+downgraded
	reader, err := session.Acquire(ctx, c)
	if err != nil {
		return writer
	}
	s.ref.granted(c, reader, writer)
	s.ref.release(writer, 0)
	return reader
}

// write makes a fenced write, and may not wait for its answer.
func (s *stress) write(session *core.Session, h *core.Hold) {
	ctx, cancel := context.WithTimeout(context.Background(), s.upTo(20*time.Millisecond))
	defer cancel()
	_ = session.Write(ctx, fencedPath, []core.Held{h}, func(ctx context.Context, l port.Lease, fence port.Fence) error {
		lease := l.Facts().Origin.(*chaosLease)
		return lease.conn.do(ctx, func() error {
			return s.ref.written(h.Token(), func() error {
				cond := driver.Condition{Version: driver.AnyVersion, Guards: fence.Entries}
				_, err := lease.Lease.(driver.Nodes).Set(context.Background(), fencedPath, nil, cond)
				return err
			})
		})
	})
}

func (s *stress) hold(h *core.Hold) {
	d := s.upTo(4 * time.Millisecond)
	switch {
	case s.outages && s.percent(3):
		d = 2 * sessionTimeout
	case s.percent(20):
		d = s.upTo(longestHold)
	}
	if !wait(h.Context(), d) {
		time.Sleep(time.Until(h.Deadline())) // The holder takes all its time to stop.
	}
	promptly := prompt
	if s.lossy {
		promptly = 0
	}
	s.ref.release(h, promptly)
}
