package zookeeper

import (
	"context"
	"math"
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
	zxid quarantine.Mark
}

func (h *history) saw(zxid uint64) {
	if zxid <= math.MaxInt64 { // Events and some replies have -1.
		h.zxid.Raise(zxid)
	}
}

// checkHistory starts a quarantine if a host's ensemble is behind what the session has seen.
func (c *conn) checkHistory(ctx context.Context, host onecluster.Host) error {
	latest := c.history.zxid.Highest()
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
	if err == nil && zxid <= latest { // A higher zxid must not raise the mark, since the host may be of another ensemble.
		c.history.zxid.Check(zxid, latest+1, func() {
			c.history.Extend(p.hello.timeout)
			c.cfg.Logger.Warn("ZooKeeper has been wiped or restored, so new locks wait until any forgotten holder has stopped", "wait", p.hello.timeout)
		})
	}
	return err
}
