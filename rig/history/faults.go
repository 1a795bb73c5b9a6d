package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/rig/testserver"
)

// A fault strikes, and has healed by the time that it returns.
type fault struct {
	name   string
	copies int // in the deck
	strike func(*saboteur, context.Context)

	underHold bool // it always waits for its session to hold a lock; others sometimes do
	forced    bool // see strike
	onMember  bool
}

var (
	sessionFaults = []fault{
		{name: "long cut", copies: 1, strike: (*saboteur).longCut, underHold: true},
		{name: "expiry", copies: 2, strike: (*saboteur).expire, underHold: true, forced: true},
		{name: "brief cut", copies: 4, strike: (*saboteur).briefCut},
	}
	proxyFaults = []fault{
		{name: "reset", copies: 3, strike: (*saboteur).reset},
		{name: "refusal", copies: 2, strike: (*saboteur).refuse},
		{name: "delay", copies: 2, strike: (*saboteur).delay},
		{name: "lost reply", copies: 2, strike: (*saboteur).loseReplies},
		{name: "late request", copies: 2, strike: (*saboteur).strand},
	}
	memberFaults = []fault{
		{name: "member kill", copies: 1, strike: (*saboteur).kill, onMember: true},
		{name: "member isolation", copies: 1, strike: (*saboteur).isolate, onMember: true},
	}
	moreMemberFaults = map[testserver.Kind][]fault{
		testserver.Postgres: {
			{name: "member freeze", copies: 1, strike: (*saboteur).freeze, onMember: true},
			{name: "failover", copies: 1, strike: (*saboteur).failOver, onMember: true},
			{name: "failover after isolation", copies: 1, strike: (*saboteur).isolateAndFailOver, onMember: true},
		},
		testserver.Kubernetes: {
			{name: "member freeze", copies: 1, strike: (*saboteur).freeze, onMember: true},
			{name: "API server kill", copies: 1, strike: (*saboteur).killAPIServer, onMember: true},
			{name: "API server freeze", copies: 1, strike: (*saboteur).freezeAPIServer, onMember: true},
		},
	}
)

// deck returns the faults that the backend allows. They are dealt rather than
// drawn, so that a short run meets every kind.
func (r *Rig) deck() (deck []fault) {
	kinds := sessionFaults
	if r.server != nil {
		kinds = slices.Concat(kinds, proxyFaults)
		if len(r.server.Members()) > 1 {
			kinds = slices.Concat(kinds, memberFaults, moreMemberFaults[r.server.Kind()])
		}
	}
	for _, f := range kinds {
		deck = append(deck, slices.Repeat([]fault{f}, f.copies)...)
	}
	return deck
}

// strikeAll spreads the plan's faults over its acquisitions, and then requires
// every path to work again.
func (r *run) strikeAll(ctx context.Context) {
	var striking sync.WaitGroup
	var members sync.Mutex // A majority stays whole.
	sessions := make([]sync.Mutex, len(r.clients))
	underWay := make(chan struct{}, faultsAtOnce)
	dice, deck := r.dice(-1), r.deck()
	share := r.plan.Acquisitions/(r.plan.Faults+1) + 1

	for i := 0; i < r.plan.Faults && ctx.Err() == nil; i++ {
		if i%len(deck) == 0 {
			dice.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
		f, c := deck[i%len(deck)], r.clients[dice.IntN(len(r.clients))]
		id := len(r.clients)*contendersEach + c.index
		s := &saboteur{contender: contender{run: r, client: c, id: id, path: c.paths[dice.IntN(len(c.paths))], dice: r.dice(-2 - i)}}
		r.awaitProgress(ctx, share, 0)
		underWay <- struct{}{}
		striking.Go(func() {
			defer func() { <-underWay }()
			sessions[c.index].Lock()
			defer sessions[c.index].Unlock()
			if f.onMember {
				members.Lock()
				defer members.Unlock()
			}
			s.inflict(ctx, f)
		})
	}
	striking.Wait()
	r.awaitProgress(ctx, share, contendersEach)
}

// A saboteur inflicts one fault. Other contenders hold too briefly to be caught
// at it, so it can hold a lock itself meanwhile.
type saboteur struct {
	contender
	hold coord.Hold
}

func (s *saboteur) inflict(ctx context.Context, f fault) {
	once := func() {
		from := s.now()
		f.strike(s, ctx)
		s.update(func() {
			s.strikes = append(s.strikes, strike{span{from, s.now()}, f.name, s.client.index, f.forced})
			s.figures.Faults[f.name]++
		})
	}
	if !f.underHold && !s.oneIn(3) {
		once()
		return
	}

	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var striking sync.WaitGroup
	defer striking.Wait()
	s.take(waiting, s.client.Mutex(lockPath(s.path)).Lock, func(hold coord.Hold, g *grant) {
		s.hold = hold
		during, healed := context.WithCancel(ctx)
		striking.Go(func() {
			defer healed()
			once()
		})
		for s.look(hold, g) {
			if wait.Sleep(during, 2*time.Millisecond) != nil {
				break
			}
		}
	})
	if s.hold == nil {
		s.fail(fmt.Errorf("session %d has waited %v for %s", s.client.index, patience, lockPath(s.path)))
	}
}

func (s *saboteur) briefly(ctx context.Context) { _ = wait.Sleep(ctx, s.upTo(timeout/8)) }

// cut silences the session in one direction or both, until heal is called.
func (s *saboteur) cut() (heal func()) {
	if s.server == nil {
		memory.Disconnect(s.client.Session)
		return func() { memory.Reconnect(s.client.Session) }
	}
	direction := []faultproxy.Direction{faultproxy.Requests, faultproxy.Replies, faultproxy.Both}[s.dice.IntN(3)]
	s.drop(direction)
	return s.heal
}

func (s *saboteur) drop(d faultproxy.Direction) {
	s.client.each(func(p *faultproxy.Proxy) { p.Drop(d) })
}

func (s *saboteur) heal() { s.client.each((*faultproxy.Proxy).Heal) }

func (s *saboteur) briefCut(ctx context.Context) {
	defer s.cut()()
	s.briefly(ctx)
}

// longCut lasts until the holder has been told, and on to around the time when
// the server ends its lease.
func (s *saboteur) longCut(ctx context.Context) {
	defer s.cut()()
	s.awaitLoss(ctx)
	_ = wait.Sleep(ctx, s.upTo(timeout))
}

func (s *saboteur) awaitLoss(ctx context.Context) {
	select {
	case <-s.hold.Context().Done():
	case <-ctx.Done():
	case <-time.After(patience):
		s.fail(fmt.Errorf("session %d has not heard of its loss in %v", s.client.index, patience))
	}
}

// expire keeps trying, because a member may be failing at the same time.
func (s *saboteur) expire(ctx context.Context) {
	if s.server == nil {
		memory.Expire(s.client.Session)
		return
	}
	for began := time.Now(); ; {
		attempt, cancel := context.WithTimeout(ctx, 2*timeout)
		err := s.server.ExpireSession(attempt, s.namespace, lockPath(s.path), s.hold.Token())
		cancel()
		if err == nil || errors.Is(err, testserver.ErrNoEntry) || wait.Sleep(ctx, 50*time.Millisecond) != nil {
			break
		}
		if time.Since(began) > patience {
			s.fail(err)
		}
	}
	s.awaitLoss(ctx)
	// The holder may hear first that its entry has gone. A new lock shows that
	// the session has left the old lease behind too.
	probe, err := s.client.Mutex(fmt.Sprint("/probes/", s.client.index)).Lock(ctx)
	if s.must(err) {
		probe.Release()
	}
}

func (s *saboteur) reset(context.Context) { s.client.each((*faultproxy.Proxy).Reset) }

func (s *saboteur) refuse(ctx context.Context) {
	s.client.each((*faultproxy.Proxy).Refuse)
	s.briefly(ctx)
	s.heal()
}

func (s *saboteur) delay(ctx context.Context) {
	oneWay := s.upTo(timeout / 40)
	s.client.each(func(p *faultproxy.Proxy) { p.Delay(oneWay) })
	s.briefly(ctx)
	s.client.each(func(p *faultproxy.Proxy) { p.Delay(0) })
}

func (s *saboteur) loseReplies(ctx context.Context) {
	s.drop(faultproxy.Replies)
	s.briefly(ctx)
	s.reset(ctx)
	s.heal()
}

// strand delivers requests after their callers have moved to new connections.
func (s *saboteur) strand(ctx context.Context) {
	s.drop(faultproxy.Requests)
	s.briefly(ctx)
	var late []func()
	s.client.each(func(p *faultproxy.Proxy) { late = append(late, p.Strand()) })
	s.heal()
	s.briefly(ctx)
	for _, deliver := range late {
		deliver()
	}
}

func (s *saboteur) must(err error) bool {
	if err != nil {
		s.fail(err)
	}
	return err == nil
}
