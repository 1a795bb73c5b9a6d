package etcd

import (
	"context"
	"errors"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/wait"
)

const (
	// cohortSpan is how long a cohort takes entries in, and the pause between two
	// rounds of writes.
	cohortSpan = 500 * time.Millisecond
	// recordAfter is how old a cohort is when it is written. A hold that is shorter
	// than the difference costs no request.
	recordAfter = 2 * cohortSpan
)

// A recorder writes a lease's records, and deletes each once its entries have left. It
// works in the background, for as long as there is any to write or delete.
type recorder struct {
	lease *lease

	mu      sync.Mutex
	byID    map[string]*recorded
	byKey   map[string]*recorded
	cohorts int     // how many there have been
	newest  *record // the cohort that the next entry may join
	pending map[*record]struct{}
	running bool
	closed  bool
}

// recorded is what a recorder knows of an entry.
type recorded struct {
	joined   time.Time
	key      string
	token    int64 // zero while its join is in doubt
	origin   origin
	data     []byte
	cohort   *record
	original *record // nil until its data is replaced
}

// An origin is how a join came by its entry.
type origin int

const (
	madeAlone origin = iota // No other entry has its token.
	madeInBatch
	madeEarlier // by a try that got no answer, which may have been in a batch
)

// A record is wanted on the server for as long as it has entries.
type record struct {
	cohort
	number   int       // of a cohort
	original *recorded // if it is not nil, the record has this entry's data, and no cohort
	entries  int
	sent     bool // it may be on the server, and must not change
}

func (r *record) encode() (name string, value []byte) {
	if e := r.original; e != nil {
		return originalName(e.key, e.token, e.origin != madeAlone), e.data
	}
	return r.cohort.encode(r.number)
}

func newRecorder(l *lease) *recorder {
	return &recorder{lease: l, byID: map[string]*recorded{}, byKey: map[string]*recorded{}, pending: map[*record]struct{}{}}
}

// unanswered notes when a join was sent, in case the next try finds its entry.
func (r *recorder) unanswered(id string, sent time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.byID[id]; e == nil || e.token == 0 {
		r.byID[id] = &recorded{joined: sent}
	}
}

// joined takes in an entry that a join has just made, or else found.
func (r *recorder) joined(req driver.JoinRequest, key string, token int64, from origin) {
	e := &recorded{joined: time.Now(), key: key, token: token, origin: from, data: req.Data}
	r.mu.Lock()
	defer r.mu.Unlock()
	if earlier := r.byID[req.ID]; earlier != nil {
		if from == madeEarlier {
			e.joined = earlier.joined
		}
		r.drop(earlier)
	}
	c := r.newest
	if c == nil || c.sent || c.entries == 0 || e.joined.Sub(c.joined).Abs() > cohortSpan {
		r.cohorts++
		c = &record{cohort: cohort{token, token, e.joined}, number: r.cohorts}
		r.newest = c
		r.enqueue(c)
	}
	c.first, c.last = min(c.first, token), max(c.last, token)
	c.entries++
	e.cohort, r.byID[req.ID], r.byKey[key] = c, e, e
}

// notice looks among some keys for the lease's entries whose data has been replaced.
func (r *recorder) notice(kvs ...*mvccpb.KeyValue) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, kv := range kvs {
		if e := r.byKey[string(kv.Key)]; kv.Version > 1 && e != nil && e.token == kv.CreateRevision && e.original == nil && len(e.data) > 0 {
			e.original = &record{original: e, entries: 1}
			r.enqueue(e.original)
		}
	}
}

// afterLeave forgets an entry if Leave's result shows that it has gone.
func (r *recorder) afterLeave(id string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.byID[id]; e != nil && (err == nil || errors.Is(err, driver.ErrNoEntry)) {
		delete(r.byID, id)
		r.drop(e)
	}
}

// drop takes an entry out of its records. The caller holds r.mu.
func (r *recorder) drop(e *recorded) {
	delete(r.byKey, e.key)
	for _, rec := range [...]*record{e.cohort, e.original} {
		if rec == nil {
			continue
		}
		switch rec.entries--; {
		case rec.entries > 0:
		case rec.sent:
			r.enqueue(rec)
		default:
			delete(r.pending, rec)
		}
	}
}

// enqueue has a record written or deleted. The caller holds r.mu.
func (r *recorder) enqueue(rec *record) {
	r.pending[rec] = struct{}{}
	if !r.running && !r.closed {
		r.running = r.lease.workers.Go(r.run)
	}
}

func (r *recorder) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
}

func (r *recorder) run() {
	for more := true; more && wait.Sleep(r.lease.ctx, cohortSpan) == nil; {
		var puts, deletes []*record
		puts, deletes, more = r.takeDue()
		r.send(deletes, func(key string, _ []byte) *pb.RequestOp { return span{key: key}.delete() })
		r.send(puts, func(key string, value []byte) *pb.RequestOp { return put(key, value, r.lease.id) })
	}
}

// takeDue also reports whether another round is to follow.
func (r *recorder) takeDue() (puts, deletes []*record, more bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running = len(r.pending) > 0 && !r.closed; !r.running {
		return nil, nil, false
	}
	for rec := range r.pending {
		switch {
		case rec.entries == 0:
			deletes = append(deletes, rec)
		case time.Since(rec.joined) >= recordAfter:
			puts = append(puts, rec)
		default:
			continue
		}
		rec.sent = true
		delete(r.pending, rec)
	}
	return puts, deletes, true
}

// send makes a step for each record. What the server refuses is given up, and a survey
// then knows less. What got no answer waits for the next round.
func (r *recorder) send(recs []*record, step func(key string, value []byte) *pb.RequestOp) {
	l := r.lease
	for len(recs) > 0 {
		batch, txn := recs[:min(len(recs), batchOps)], &pb.TxnRequest{}
		for _, rec := range batch {
			name, value := rec.encode()
			txn.Success = append(txn.Success, step(recordsDir(l.cfg.Namespace, l.id)+name, value))
		}
		ctx, cancel := context.WithTimeout(l.ctx, l.timeout/2)
		_, err := l.txn(ctx, txn)
		cancel()
		if err != nil && !driverr.Answered(err) && !driverr.Is(err, errFull, driver.ErrLeaseGone) {
			break
		}
		recs = recs[len(batch):]
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rec := range recs {
		r.pending[rec] = struct{}{}
	}
}
