package consul

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// pollsPerStep is how many blocking queries a session runs before it widens the
// next ones by a step.
const pollsPerStep = 12

// A topic is what a blocking query asks.
type topic struct {
	query query
	key   string
}

type query int

const (
	getKey    query = iota
	listNames       // every key with the prefix
	listLevel       // the same, cut after the next slash
	listPairs       // every key with the prefix, and its ModifyIndex
)

// A snapshot is a query's answer.
type snapshot struct {
	index    uint64
	asked    time.Time
	keys     []string // sorted
	modified []uint64 // for each key, where the query tells
}

func (s *snapshot) find(key string) (modified uint64, there bool) {
	i, there := slices.BinarySearch(s.keys, key)
	if there && s.modified != nil {
		modified = s.modified[i]
	}
	return modified, there
}

// A poller repeats a blocking query for as long as it has subscribers. It lets
// its last query finish, since a cancelled one keeps its place on the agent.
type poller struct {
	topic
	wide     bool
	users    int           // guarded by conn.mu
	deserted chan struct{} // gets a value when the last user leaves

	mu      sync.Mutex
	latest  *snapshot
	err     error
	changed chan struct{}
}

type subscription struct {
	conn   *conn
	poller *poller
	since  time.Time
	last   *snapshot
}

// subscribe follows the first topic that the budgets allow; the last always is.
// Each topic covers those before it. A new poller on the first waits for an index
// above after.
func (c *conn) subscribe(after uint64, topics ...topic) *subscription {
	budget := &c.route().polls
	sub := &subscription{conn: c, since: time.Now()}
	c.mu.Lock()
	defer c.mu.Unlock()
	for step, t := range topics {
		if sub.poller = c.pollers[t]; sub.poller != nil {
			break
		}
		if step < len(topics)-1 && (len(c.pollers) >= (step+1)*pollsPerStep || budget.Load() >= maxPolls) {
			after = 0
			continue
		}
		p := &poller{topic: t, wide: step > 0, deserted: make(chan struct{}, 1), changed: make(chan struct{})}
		budget.Add(1)
		if c.spawn(func() { defer budget.Add(-1); c.poll(p, after) }) {
			c.pollers[t] = p
		} else {
			budget.Add(-1)
			p.err = driver.ErrUnavailable
		}
		sub.poller = p
		break
	}
	sub.poller.users++
	return sub
}

func (s *subscription) end() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.poller.users--; s.poller.users == 0 {
		select {
		case s.poller.deserted <- struct{}{}:
		default:
		}
	}
}

// askedFor reports whether a snapshot shows all that came before the subscription.
func (s *subscription) askedFor(snap *snapshot) bool { return !snap.asked.Before(s.since) }

// next returns the latest snapshot, once that is not the one it returned before.
func (s *subscription) next(ctx context.Context) (*snapshot, error) {
	for p := s.poller; ; {
		p.mu.Lock()
		latest, err, changed := p.latest, p.err, p.changed
		p.mu.Unlock()
		if err != nil || latest != s.last {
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

func (c *conn) poll(p *poller, index uint64) {
	for {
		snap, err := c.ask(p.topic, index)
		if err != nil {
			c.retire(p, true)
		}
		p.mu.Lock()
		p.latest, p.err = snap, err
		close(p.changed)
		p.changed = make(chan struct{})
		p.mu.Unlock()
		if err != nil {
			return
		}

		if index = max(snap.index, 1); p.wide { // A large answer must not be asked for without pause.
			select {
			case <-time.After(time.Duration(len(snap.keys)) * 20 * time.Microsecond):
			case <-c.ctx.Done():
			}
		}
		if len(snap.keys) == 0 {
			// The subscribers are likely to leave, and a query on nothing would linger.
			select {
			case <-p.deserted:
			case <-time.After(10 * time.Millisecond):
			}
		}
		if c.retire(p, false) {
			return
		}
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

func (c *conn) ask(t topic, index uint64) (*snapshot, error) {
	wait := c.pollWait()
	ctx, cancel := context.WithTimeout(c.ctx, 2*wait+5*time.Second)
	defer cancel()
	snap := &snapshot{asked: time.Now()}
	var pairs api.KVPairs
	err := c.do(ctx, pollLane, func(ctx context.Context, client *api.Client) (err error) {
		q := consistent(ctx)
		q.WaitIndex, q.WaitTime = index, wait
		var meta *api.QueryMeta
		switch t.query {
		case getKey:
			var pair *api.KVPair
			if pair, meta, err = client.KV().Get(t.key, q); pair != nil {
				pairs = api.KVPairs{pair}
			}
		case listNames:
			snap.keys, meta, err = client.KV().Keys(t.key, "", q)
		case listLevel:
			snap.keys, meta, err = client.KV().Keys(t.key, "/", q)
		case listPairs:
			pairs, meta, err = client.KV().List(t.key, q)
		}
		if err = fromConsul(meta, err); err == nil {
			snap.index = meta.LastIndex
		}
		return err
	})
	if err != nil {
		return nil, driverr.NotApplied(err)
	}
	slices.Sort(snap.keys)
	slices.SortFunc(pairs, func(a, b *api.KVPair) int { return strings.Compare(a.Key, b.Key) })
	for _, pair := range pairs {
		snap.keys, snap.modified = append(snap.keys, pair.Key), append(snap.modified, pair.ModifyIndex)
	}
	return snap, nil
}
