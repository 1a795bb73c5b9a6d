package zookeeper

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/coord/coord/internal/hedge"
	"github.com/coord/coord/internal/kit/hosts"
	"github.com/coord/coord/internal/kit/onecluster"
	"github.com/coord/coord/internal/kit/workers"
)

// An ensemble has no id. So the first host to answer stands for the session's ensemble,
// and every other host is compared with one that is known to be in it.

// The two answers, as the error shows them.
const homeEnsemble, otherEnsemble = "one ensemble", "another ensemble"

// witnessPatience bounds the search for a host to compare with.
const witnessPatience = time.Second

// A roster says which hosts are in the session's ensemble, and which are known not to be.
type roster struct {
	mu     sync.Mutex
	isHome map[onecluster.Host]bool
}

// witnesses returns the hosts to compare a host with. The first of all has none.
func (r *roster) witnesses(host onecluster.Host) (others []onecluster.Host) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for other, isHome := range r.isHome {
		if isHome && other != host {
			others = append(others, other)
		}
	}
	if r.isHome == nil {
		r.isHome = map[onecluster.Host]bool{host: true}
	}
	return others
}

// compared notes a comparison. Of two hosts that find each other strange, one stays at home.
func (r *roster) compared(host, witness onecluster.Host, same bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isHome[witness] || same {
		r.isHome[host] = same && r.isHome[witness]
	}
}

// ensembleOf takes a host that could not be compared for a member, since it may be the last one up.
func (r *roster) ensembleOf(host onecluster.Host) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if isHome, known := r.isHome[host]; known && !isHome {
		return otherEnsemble
	}
	r.isHome[host] = true
	return homeEnsemble
}

// askEnsemble is the conn's onecluster.Ask.
func (c *conn) askEnsemble(ctx context.Context, host onecluster.Host) (string, error) {
	p, err := c.openProbe(ctx, host, handshake{timeout: c.cfg.SessionTimeout})
	if err != nil {
		return "", err
	}
	defer p.close()
	witnesses := c.roster.witnesses(host)
	if len(witnesses) == 0 {
		return c.roster.ensembleOf(host), nil
	}

	// Only a server of the same ensemble can take the probe's session over.
	search, cancel := context.WithTimeout(ctx, witnessPatience)
	defer cancel()
	round := hosts.Search{Count: len(witnesses), HeadStart: hedge.Stagger}
	same, witness, failures := hosts.Find(search, round, func(ctx context.Context, i int) (bool, error) {
		g, err := c.greet(ctx, witnesses[i], p.hello)
		if err != nil {
			return false, swap(err, errNoSession, nil)
		}
		g.discard()
		return g.hello.session == p.hello.session, nil
	}, func(bool) {})
	if failures != nil { // The host has answered, and the others are down.
		return c.roster.ensembleOf(host), nil
	}
	if !same {
		if same, err = c.shareZxids(ctx, p, witnesses[witness]); err != nil {
			return "", err
		}
	}
	c.roster.compared(host, witnesses[witness], same)
	return c.roster.ensembleOf(host), nil
}

// zxidTurns is how many transactions it takes to trust that two hosts count zxids together.
const zxidTurns = 32

// shareZxids settles whether a host that does not know a probe's session is in another
// ensemble, since with localSessionsEnabled no host knows another's. It makes transactions on
// the two in turn. In one ensemble their zxids always rise, and in two they soon fail to.
func (c *conn) shareZxids(ctx context.Context, p *probe, witness onecluster.Host) (bool, error) {
	q, err := c.openProbe(ctx, witness, handshake{timeout: c.cfg.SessionTimeout})
	if err != nil {
		return false, err
	}
	defer q.close()
	if err := errors.Join(c.logIn(p), c.logIn(q)); err != nil {
		return false, err
	}
	var last uint64
	for range zxidTurns {
		zxid, err := p.tick()
		if err != nil || zxid <= last {
			return false, err
		}
		last, p, q = zxid, q, p
	}
	return true, nil
}

// startCheckedSession is startSession, unless the hosts are of different ensembles.
func (c *conn) startCheckedSession(ctx context.Context) (*greeted, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	checked := workers.Beside(func() error { return c.ensembles.Await(ctx, c.addrs) })
	g, err := c.startSession(ctx, 0)
	if err != nil {
		cancel()
	}
	if checkErr := checked(); err == nil && checkErr != nil {
		g.discard()
		return nil, checkErr
	}
	return g, err
}
