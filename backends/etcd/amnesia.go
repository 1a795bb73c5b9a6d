package etcd

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/coord/coord/driver"
)

// amnesia notices that the cluster was wiped or restored. It may then have forgotten a holder
// that has yet to hear of it, so the session takes no lock for one timeout.
type amnesia struct {
	timeout  time.Duration
	revision atomic.Int64              // the highest since the cluster last went back
	until    atomic.Pointer[time.Time] // nil if it has never forgotten anything
}

func (a *amnesia) suspect() { a.until.Store(new(time.Now().Add(a.timeout))) }

// note takes the header of an answer that a quorum has confirmed. Its revision is
// at least floor, which was the highest when the request was sent.
func (a *amnesia) note(header *pb.ResponseHeader, floor int64) {
	revision := header.GetRevision()
	if 0 < revision && revision < floor {
		a.suspect()
		a.revision.Store(revision)
	}
	for highest := a.revision.Load(); highest < revision && !a.revision.CompareAndSwap(highest, revision); {
		highest = a.revision.Load()
	}
}

// left is how long a forgotten holder may still be at work.
func (a *amnesia) left() time.Duration {
	if until := a.until.Load(); until != nil {
		return max(time.Until(*until), 0)
	}
	return 0
}

func (a *amnesia) outwait(ctx context.Context) error {
	for left := a.left(); left > 0; left = a.left() {
		select {
		case <-time.After(left):
		case <-ctx.Done():
			return a.err()
		}
	}
	return nil
}

func (a *amnesia) err() error {
	return fmt.Errorf("%w: etcd has lost data, as after a restore, and a holder that it forgot may work for %v more",
		driver.ErrUnavailable, a.left().Round(time.Millisecond))
}
