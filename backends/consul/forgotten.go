package consul

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
)

// A memory notices that the cluster has forgotten what it once told a session, as after a
// restore or a wipe. It may then have forgotten holders too, who go on until their deadlines.
//
// Consul answers for an absent key with the index of the last write to any key, and for a
// session with that of the last write to any session. Neither falls in any other way.
type memory struct {
	keys, sessions atomic.Uint64             // the highest index of each
	lapse          atomic.Pointer[time.Time] // when it last noticed
}

// compare takes an answer's index, and what highest was before the request was sent.
func (m *memory) compare(highest *atomic.Uint64, before, index uint64) {
	if index < before {
		m.noteLapse()
	}
	raise(highest, index)
}

func (m *memory) noteLapse() {
	m.lapse.Store(new(time.Now()))
	m.keys.Store(0)
	m.sessions.Store(0)
}

func raise(highest *atomic.Uint64, index uint64) {
	for old := highest.Load(); old < index && !highest.CompareAndSwap(old, index); old = highest.Load() {
	}
}

// mayGrant returns an error while a lock must not be taken. It takes others' timeouts to be like
// its own. Even joining must wait, since any write would hide the fall from other sessions.
func (l *lease) mayGrant() error {
	if lapse := l.memory.lapse.Load(); lapse != nil && time.Since(*lapse) < l.timeout {
		return fmt.Errorf("%w: Consul has lost writes, as after a restore or a wipe, so no lock is taken for another %v, until any holder that it has forgotten has stopped",
			driver.ErrUnavailable, (l.timeout - time.Since(*lapse)).Round(time.Millisecond))
	}
	return l.clusters.Err()
}
