package consul

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/coord/coord/internal/kit/quarantine"
)

// A memory notices that the cluster has forgotten what it once told a session, as after a
// restore or a wipe. It may then have forgotten holders too, who go on until their deadlines.
//
// Consul answers for an absent key with the index of the last write to any key, and for a
// session with that of the last write to any session. Neither falls in any other way.
type memory struct {
	quarantine.Period
	keys, sessions quarantine.Mark
	timeout        atomic.Int64 // of the newest lease; it takes others' timeouts to be like that
}

func (m *memory) noteLapse() {
	m.Extend(time.Duration(m.timeout.Load()))
	m.keys.Forget()
	m.sessions.Forget()
}

func (l *lease) OutwaitForgotten(ctx context.Context) error { return l.memory.Await(ctx) }

// awaitGrants comes before a request for a lock. Even joining must wait, since any
// write would hide the fall from other sessions.
func (l *lease) awaitGrants(ctx context.Context) error {
	return cmp.Or(l.memory.Await(ctx), l.clusters.Err())
}

// mayGrant returns nil if awaitGrants would return nil at once.
func (l *lease) mayGrant() error { return cmp.Or(l.memory.Err(), l.clusters.Err()) }
