package etcd

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

const (
	// linger keeps a mirror for the question that usually follows at once.
	linger = 2 * time.Millisecond
	// maxDeletes is when a mirror has grown enough to be worth replacing.
	maxDeletes = 4096
)

// A mirror knows which entries in a span have left, from one read and the
// unbroken stream of deletes since. A waiter far back mirrors one key, so that
// the releases ahead of it cost it nothing.
type mirror struct {
	ctx context.Context // its cause is why the mirror has ended
	end context.CancelCauseFunc

	// newest is the last create revision that the read is to show. The entries behind
	// the asker are of no interest, and there may be thousands.
	newest int64

	mu      sync.Mutex
	readAt  int64            // zero until the read is in
	present map[string]int64 // as read, with the create revision
	deleted map[string]int64 // since, with the latest delete's revision
	changes wait.Changes
}

var (
	errSpent      = errors.New("the mirror is to be replaced")
	errReadBehind = fmt.Errorf("%w: a read is older than a watch that came before it", driver.ErrUnavailable)
)

func (l *lease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	dir := l.dir(path)
	keys := lineSpan(dir)
	if len(entries) == 1 {
		keys = span{key: keyOf(dir, entries[0])}
	}
	var newest int64
	for _, e := range entries {
		newest = max(newest, revisionOf(e))
	}
	for round := 0; ; round++ {
		began := time.Now()
		m, first, done := l.mirrors.Use(l.ctx, keys, func(ctx context.Context, end context.CancelCauseFunc) *mirror {
			return &mirror{ctx: ctx, end: end, newest: newest}
		})
		// The mirror outlasts this call, which the core may interrupt at any time.
		if first && !l.workers.Go(func() { l.load(m, keys) }) {
			m.end(errDisconnected)
		}
		left, err := m.await(ctx, dir, entries)
		done()
		if err == nil && len(entries) > 1 { // The answer may be a grant.
			err = l.clusters.Err()
		}
		if !errors.Is(err, errSpent) {
			return left, err
		}
		if time.Since(began) > time.Second/2 {
			round = 0
		}
		if err := pace(ctx, round); err != nil {
			return nil, err
		}
	}
}

// load starts a mirror's watch and read together. The read is repeated if it was
// served first and a write came between the two, or if the watch's start is not told.
func (l *lease) load(m *mirror, keys span) {
	ctx := m.ctx
	if l.reads.Take(ctx) != nil {
		return
	}
	defer l.reads.Free()
	read := keys.request()
	read.KeysOnly, read.MaxCreateRevision = true, m.newest
	err := l.do(ctx, func(v via) error {
		w := l.startWatch(v, mirrorRequest(keys), func(events []*mvccpb.Event, err error) { m.apply(l.deletesIn(events), err) })
		context.AfterFunc(ctx, w.stop)
		if v.proxied.Load() { // A proxy does not always say that its own watch has ended or stalled.
			stale := time.AfterFunc(l.timeout, func() { m.end(errSpent) })
			context.AfterFunc(ctx, func() { stale.Stop() })
		}
		for _, afterStart := range []bool{false, true} {
			resp, err := send(ctx, v, pb.NewKVClient(v.cc).Range, read)
			if err == nil {
				err = w.started(ctx)
			}
			if err != nil {
				w.stop()
				return err
			}
			if resp.Header.GetRevision() >= w.revision && (afterStart || w.revision > 0) {
				m.fill(resp)
				l.recorder.notice(resp.Kvs...)
				return nil
			}
		}
		return errReadBehind
	})
	if err != nil {
		m.end(err)
	}
}

// mirrorRequest asks for the puts of a single key too. A holder watches its own entry,
// and so the recorder hears when that is rewritten.
func mirrorRequest(keys span) *pb.WatchCreateRequest {
	if keys.end == "" {
		return keys.watchRequest()
	}
	return keys.watchRequest(pb.WatchCreateRequest_NOPUT)
}

// deletesIn gives the other events to the recorder.
func (l *lease) deletesIn(events []*mvccpb.Event) (deletes []*mvccpb.Event) {
	for _, e := range events {
		if e.Type == mvccpb.Event_DELETE {
			deletes = append(deletes, e)
		} else {
			l.recorder.notice(e.Kv)
		}
	}
	return deletes
}

func (m *mirror) fill(resp *pb.RangeResponse) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readAt, m.present = resp.Header.GetRevision(), make(map[string]int64, len(resp.Kvs))
	for _, kv := range resp.Kvs {
		m.present[string(kv.Key)] = kv.CreateRevision
	}
	m.changes.Announce()
}

// apply takes in whole revisions, so that keys which went together go together here.
func (m *mirror) apply(deletes []*mvccpb.Event, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil && len(m.deleted) >= maxDeletes {
		err = errSpent
	}
	if err != nil {
		m.end(err)
	}
	if m.ctx.Err() != nil {
		return
	}
	if m.deleted == nil {
		m.deleted = map[string]int64{}
	}
	for _, e := range deletes {
		m.deleted[string(e.Kv.Key)] = e.Kv.ModRevision
	}
	m.changes.Announce()
}

func (m *mirror) await(ctx context.Context, dir string, entries []driver.Entry) ([]driver.Entry, error) {
	for {
		left, changed := m.left(dir, entries)
		if len(left) > 0 {
			return left, nil
		}
		select {
		case <-changed:
		case <-m.ctx.Done():
			return nil, context.Cause(m.ctx)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (m *mirror) left(dir string, entries []driver.Entry) (left []driver.Entry, changed <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.readAt == 0 {
		return nil, m.changes.Next()
	}
	for _, e := range entries {
		key, created := keyOf(dir, e), revisionOf(e)
		if m.newest < created && created <= m.readAt { // The read has left it out.
			m.end(errSpent)
			return nil, nil
		}
		// An entry that was known before the read can be newer than it only after a restore.
		if m.deleted[key] > created || created <= max(m.readAt, m.newest) && m.present[key] != created {
			left = append(left, e)
		}
	}
	return left, m.changes.Next()
}
