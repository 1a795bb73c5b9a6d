package zookeeper

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/coord/coord/internal/kit/onecluster"
	"github.com/coord/coord/internal/kit/quarantine"
)

// maxQuarantine bounds the wait on servers that grant very long sessions. Their default limit is 40 s.
const maxQuarantine = time.Minute

// A history notices that the servers have been wiped or restored, by a zxid that has gone back.
// They may then have forgotten a holder, who goes on until its session would have expired.
type history struct {
	quarantine.Period
	latest atomic.Uint64 // the highest zxid of any reply
}

func (h *history) saw(zxid uint64) {
	for {
		// Events and some replies have -1.
		if latest := h.latest.Load(); zxid <= latest || int64(zxid) < 0 || h.latest.CompareAndSwap(latest, zxid) { //nolint:gosec // See above.
			return
		}
	}
}

// checkHistory starts a quarantine if a host's ensemble is behind what the session has seen.
func (c *conn) checkHistory(ctx context.Context, host onecluster.Host) error {
	latest := c.history.latest.Load()
	if latest == 0 {
		return nil
	}
	// The server cuts this timeout to the longest that a holder can have.
	p, err := c.openProbe(ctx, host, handshake{timeout: max(maxQuarantine, c.cfg.SessionTimeout)})
	if err != nil {
		return err
	}
	defer p.close()
	if err := c.logIn(p); err != nil {
		return err
	}
	zxid, err := p.tick()
	if err != nil || zxid > latest {
		return err
	}
	c.history.Extend(p.hello.timeout)
	c.history.latest.Store(zxid)
	c.cfg.Logger.Warn("ZooKeeper has been wiped or restored, so new locks wait until any forgotten holder has stopped", "wait", p.hello.timeout)
	return nil
}
