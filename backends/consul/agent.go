package consul

import (
	"cmp"
	"crypto/tls"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/internal/wait"
)

// An agent accepts 200 connections from one address by default, and each call
// under way takes one. So a process's sessions share these budgets. On top, each
// session has a connection for renewals, and up to seven for queries that
// it cannot do without.
const (
	maxCalls = 32
	maxPolls = 48
)

// A lane is a kind of traffic that has connections of its own.
type lane int

const (
	callLane lane = iota
	pollLane
	vitalLane
	lanes
)

// An agent is one address of Consul, as one session reaches it.
type agent struct {
	*pool
	clients [lanes]*api.Client
	gate    gate
	// Both are nil for a borrowed client.
	vital *transport
	work  *workLanes
}

// workLanes carry all but the vital requests.
type workLanes struct{ calls, polls *transport }

func newWorkLanes(secure func() *tls.Config) *workLanes {
	return &workLanes{(&transport{secure: secure, maxConns: maxCalls}).start(), (&transport{secure: secure}).start()}
}

func (w *workLanes) closeIdle() {
	w.calls.closeIdle()
	w.polls.closeIdle()
}

// A pool is the budgets that a process's sessions share at one address. Sessions without TLS
// share the connections too.
type pool struct {
	key     poolKey
	calls   wait.Slots
	polls   atomic.Int32
	starved atomic.Int32 // vital requests that a rate limit is turning away

	// Guarded by pools.
	users map[*workLanes]int
	plain *workLanes
}

type poolKey struct {
	addr     string
	borrowed *api.Client
}

var pools = struct {
	sync.Mutex
	all map[poolKey]*pool
}{all: map[poolKey]*pool{}}

// joinPool returns an agent that has yet to get its clients.
func joinPool(key poolKey, secure func() *tls.Config) *agent {
	a := &agent{}
	if secure != nil {
		a.work = newWorkLanes(secure)
	}
	pools.Lock()
	defer pools.Unlock()
	if a.pool = pools.all[key]; a.pool == nil {
		a.pool = &pool{key: key, calls: make(wait.Slots, maxCalls), users: map[*workLanes]int{}}
		if key.borrowed == nil {
			a.plain = newWorkLanes(nil)
		}
		pools.all[key] = a.pool
	}
	a.work = cmp.Or(a.work, a.plain)
	a.users[a.work]++
	return a
}

func newAgent(addr string, with access, sessionTimeout time.Duration) (*agent, error) {
	a := joinPool(poolKey{addr: addr}, with.secure)
	// The connection is kept between renewals, since the agent may have no room for another.
	a.vital = (&transport{secure: with.secure, idle: sessionTimeout}).start()
	for lane, transport := range [lanes]*transport{callLane: a.work.calls, pollLane: a.work.polls, vitalLane: a.vital} {
		var err error
		if a.clients[lane], err = with.client(addr, transport); err != nil {
			a.close()
			return nil, err
		}
	}
	return a, nil
}

func borrowedAgent(client *api.Client) *agent {
	a := joinPool(poolKey{borrowed: client}, nil)
	a.clients = [lanes]*api.Client{client, client, client}
	return a
}

// hangUp closes the process's idle connections for work. They may have gone silent, and they
// count towards the agent's limit. It spares those for renewals, which might get no new one.
func (p *pool) hangUp() {
	pools.Lock()
	all := slices.Collect(maps.Keys(p.users))
	pools.Unlock()
	for _, work := range all {
		if work != nil {
			work.closeIdle()
		}
	}
}

func (a *agent) close() {
	pools.Lock()
	a.users[a.work]--
	last := a.users[a.work] == 0
	if last {
		delete(a.users, a.work)
	}
	if len(a.users) == 0 {
		delete(pools.all, a.key)
	}
	pools.Unlock()
	if a.vital != nil {
		if a.vital.closeIdle(); last {
			a.work.closeIdle()
		}
	}
}
