package consul

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/wait"
)

// pollsPerStep is how many blocking queries a session runs before it widens the
// next ones by a step.
const pollsPerStep = 12

// linger keeps a poller's answer for the question that usually follows at once.
const linger = 3 * time.Millisecond

// minBlock is the least time that a query with no news takes. One may not block at
// all, behind a proxy or with a small max_query_time.
const minBlock = 100 * time.Millisecond

// maxPollWait keeps a query within the 30 s that some releases of Consul and many proxies
// allow. Consul adds up to a sixteenth.
const maxPollWait = 25 * time.Second

// A topic is what a blocking query asks.
type topic struct {
	query query
	key   string
}

type query int

const (
	getKey     query = iota
	listNames        // every key with the prefix
	listLevel        // the same, cut after the next slash
	listPairs        // every key with the prefix, and its ModifyIndex
	listValues       // the same, with the pairs kept
	getOwn           // getKey, for an entry of the session
	listOwn          // a session's keys in a line; see ownTopic
)

// A snapshot is a query's answer.
type snapshot struct {
	index    uint64
	asked    time.Time
	keys     []string    // sorted
	modified []uint64    // for each key, where the query tells
	pairs    api.KVPairs // sorted, for getKey and listValues
}

func (s *snapshot) find(key string) (modified uint64, there bool) {
	i, there := slices.BinarySearch(s.keys, key)
	if there && s.modified != nil {
		modified = s.modified[i]
	}
	return modified, there
}

// A poller makes a blocking query whenever a subscriber waits for news. It lets
// each query finish, since a cancelled one keeps its place on the agent.
type poller struct {
	topic
	wide   bool
	wanted chan struct{}
	urgent wait.Bell // for listOwn: the session itself has removed a key
	users  int       // guarded by conn.mu

	mu      sync.Mutex
	asking  bool
	latest  *snapshot
	err     error
	changes wait.Changes
}

type subscription struct {
	conn   *conn
	poller *poller
	since  time.Time
	last   *snapshot
}

// subscribe follows the first topic that the budgets allow; the last always is.
// Each topic covers those before it. A new poller on the first starts from seed,
// if that is not nil.
func (c *conn) subscribe(seed *snapshot, topics ...topic) *subscription {
	budget := &c.route().polls
	sub := &subscription{conn: c, since: time.Now()}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Widening saves no connection if this is the session's only query. Its holds are
	// counted apart, or else each of its waiters would have to follow all lines.
	spent := budget.Load() >= maxPolls && c.polling(topics[0].query == getOwn)
	for step, t := range topics {
		if sub.poller = c.pollers[t]; sub.poller != nil {
			break
		}
		tooMany, charge := len(c.pollers) >= (step+1)*pollsPerStep || spent, int32(1)
		if t.query == listOwn {
			tooMany, charge = c.ownPolls() >= maxOwnPolls, 0
		}
		if step < len(topics)-1 && tooMany {
			seed = nil
			continue
		}
		p := &poller{topic: t, wide: step > 0, latest: seed, wanted: make(chan struct{}, 1), urgent: make(wait.Bell, 1)}
		budget.Add(charge)
		if c.workers.Go(func() { defer budget.Add(-charge); c.poll(p) }) {
			c.pollers[t] = p
		} else {
			budget.Add(-charge)
			p.err = driver.ErrUnavailable
		}
		sub.poller = p
		break
	}
	sub.poller.users++
	return sub
}

// polling reports whether a poller needs a connection from the budget, for an entry of the
// session or else for anything else. The caller holds c.mu.
func (c *conn) polling(own bool) bool {
	for _, p := range c.pollers {
		p.mu.Lock()
		asking := p.asking
		p.mu.Unlock()
		if p.query != listOwn && (p.query == getOwn) == own && (asking || p.users > 0) {
			return true
		}
	}
	return false
}

// narrow looks for a poller on a prefix of t's key that is at least as long as
// least. If that one is asking, it will do. If not, its answer is a seed for t.
func (c *conn) narrow(t topic, least int) (topic, *snapshot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for n := len(t.key); n >= least; n-- {
		if p := c.pollers[topic{t.query, t.key[:n]}]; p != nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			if p.asking {
				return p.topic, nil
			}
			return t, p.latest
		}
	}
	return t, nil
}

func (s *subscription) end() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.poller.users--
}

// askedFor reports whether a snapshot shows all that came before the subscription.
func (s *subscription) askedFor(snap *snapshot) bool { return snap.asked.After(s.since) }

// next returns the latest snapshot, once that is not the one it returned before.
func (s *subscription) next(ctx context.Context) (*snapshot, error) {
	for p := s.poller; ; {
		p.mu.Lock()
		latest, err, changed := p.latest, p.err, p.changes.Next()
		news := err != nil || latest != s.last
		if !news && !p.asking {
			p.asking = true
			p.wanted <- struct{}{}
		}
		p.mu.Unlock()
		if news {
			s.last = latest
			return latest, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// pollWait is short, because Consul can sleep through the deletion of a tree.
func (c *conn) pollWait() time.Duration {
	return min(max(c.cfg.SessionTimeout/3, time.Second), 5*time.Second)
}

func (c *conn) poll(p *poller) {
	for {
		select {
		case <-p.wanted:
		case <-c.ctx.Done(): // The query fails, which tells the subscribers.
		case <-time.After(linger):
			if c.retire(p, false) {
				return
			}
			continue
		}
		var index uint64
		if p.latest != nil {
			index = p.latest.index
		}
		snap, err := c.ask(c.ctx, pollLane, p.topic, p.latest)
		if err == nil && p.query == listOwn {
			snap, err = c.readOwn(p, snap)
		}
		if err != nil {
			c.retire(p, true)
		}
		p.mu.Lock()
		p.latest, p.err, p.asking = snap, err, false
		p.changes.Announce()
		p.mu.Unlock()
		if err != nil {
			return
		}
		var rest time.Duration
		if p.wide || p.query == listValues { // A large answer must not be asked for without pause.
			rest = time.Duration(len(snap.keys)) * 20 * time.Microsecond
		}
		if snap.index <= index {
			rest = max(rest, minBlock-time.Since(snap.asked))
		}
		_ = wait.Sleep(c.ctx, rest)
	}
}

// retire ends a poller if it must, or has no subscriber.
func (c *conn) retire(p *poller, must bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if must || p.users == 0 {
		delete(c.pollers, p.topic)
	}
	return must || p.users == 0
}

// ask waits for news since the last answer, unless that is nil.
func (c *conn) ask(ctx context.Context, lane lane, t topic, last *snapshot) (*snapshot, error) {
	snap, err := c.askOnce(ctx, lane, t, last)
	if last != nil && driverr.InDoubt(err) && !errors.Is(err, context.Canceled) {
		// The agent or a proxy may have cut the query for lasting too long. That is no
		// outage if one that does not block is answered.
		snap, err = c.askOnce(ctx, lane, t, nil)
	}
	return snap, driver.NotApplied(err)
}

func (c *conn) askOnce(ctx context.Context, lane lane, t topic, last *snapshot) (*snapshot, error) {
	index, wait := uint64(0), c.pollWait()
	if last != nil {
		index = last.index
		// With no news, Consul sends everything again. So a large answer waits longer.
		wait = min(wait*time.Duration(1+len(last.pairs)/50), maxPollWait)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*wait+5*time.Second)
	defer cancel()
	snap := &snapshot{asked: time.Now()}
	var pairs api.KVPairs
	err := c.do(ctx, lane, func(ctx context.Context, client *api.Client) (err error) {
		q := consistent(ctx)
		q.WaitIndex, q.WaitTime = index, wait
		var meta *api.QueryMeta
		switch t.query {
		case getKey, getOwn:
			var pair *api.KVPair
			if pair, meta, err = c.reader(client).get(t.key, q); pair != nil {
				pairs = api.KVPairs{pair}
			}
		case listNames:
			snap.keys, meta, err = c.reader(client).keys(t.key, "", q)
		case listLevel:
			snap.keys, meta, err = c.reader(client).keys(t.key, "/", q)
		case listOwn:
			_, meta, err = c.reader(client).keys(path.Dir(t.key)+"/", ".", q)
		case listPairs, listValues:
			pairs, meta, err = c.reader(client).list(t.key, q)
		}
		if t.query == listValues { // The others may cover more than their subscribers ask about.
			err = unfiltered(meta, err)
		}
		if err = fromConsul(meta, err); err == nil {
			snap.index = meta.LastIndex
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(snap.keys)
	slices.SortFunc(pairs, func(a, b *api.KVPair) int { return strings.Compare(a.Key, b.Key) })
	for _, pair := range pairs {
		snap.keys, snap.modified = append(snap.keys, pair.Key), append(snap.modified, pair.ModifyIndex)
	}
	if t.query == getKey || t.query == listValues {
		snap.pairs = pairs
	}
	return snap, nil
}
