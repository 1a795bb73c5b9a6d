package etcd

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/coord/coord/internal/kit/quarantine"
)

// amnesia notices that the cluster was wiped or restored. It may then have forgotten a holder
// that has yet to hear of it, so the session takes no lock for one timeout.
type amnesia struct {
	quarantine.Period
	timeout  time.Duration
	revision quarantine.Mark
}

func (a *amnesia) suspect() { a.Extend(a.timeout) }

// note takes the header of an answer that a quorum has confirmed. Its revision is
// at least floor, which was the highest when the request was sent.
func (a *amnesia) note(header *pb.ResponseHeader, floor uint64) {
	if revision := header.GetRevision(); revision > 0 {
		a.revision.Check(uint64(revision), floor, a.suspect)
	}
}

func (l *lease) OutwaitForgotten(ctx context.Context) error { return l.amnesia.Await(ctx) }
