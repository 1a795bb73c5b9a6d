package etcd

import (
	"context"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

func (l *lease) FeedChildren(ctx context.Context, path string) (driver.ChildFeed, error) {
	f := &keyFeed{keys: keys{l}, span: under(l.key(names.Dir(path))), changed: map[string]*mvccpb.KeyValue{}}
	f.more, f.signal = kvtree.NewSignal()
	starting, cancel := context.WithTimeout(ctx, l.cfg.SessionTimeout)
	defer cancel()
	w, err := l.watch(starting, f.span, f.add)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, w.stop)
	return kvtree.ChildFeed(f.keys, path, f.next), nil
}

// A keyFeed keeps the last event of each key in a span, until it is asked.
type keyFeed struct {
	keys   keys
	span   span
	listed int64 // the listing's revision; zero until there is one

	mu      sync.Mutex
	changed map[string]*mvccpb.KeyValue
	heard   int64 // the revision of the latest event
	err     error
	more    driver.Signal
	signal  func() // closes more
}

func (f *keyFeed) add(events []*mvccpb.Event, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range events {
		e.Kv.Value = nil
		f.changed[string(e.Kv.Key)], f.heard = e.Kv, e.Kv.ModRevision
	}
	if err != nil {
		f.err = err
	}
	f.signal()
}

// next is a kvtree.KeyFeed.
func (f *keyFeed) next(ctx context.Context, revision uint64) (_ []kvtree.Record, _ driver.Signal, err error) {
	var kvs []*mvccpb.KeyValue
	if f.listed == 0 {
		if kvs, f.listed, err = f.keys.listAll(ctx, []span{f.span}, keysOnly); err != nil {
			return nil, nil, err
		}
	}
	records := f.keys.recordsOf(kvs)
	for {
		kvs, heard, more, err := f.take()
		if records = append(records, f.keys.recordsOf(kvs)...); err != nil || uint64(max(heard, f.listed)) >= revision { //nolint:gosec // A revision is positive.
			return records, more, err
		}
		select {
		case <-more:
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

func (f *keyFeed) take() (kvs []*mvccpb.KeyValue, heard int64, more driver.Signal, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.changed) > 0 {
		kvs, f.changed = newerThan(f.listed, f.changed), map[string]*mvccpb.KeyValue{}
		f.more, f.signal = kvtree.NewSignal()
	}
	return kvs, f.heard, f.more, f.err
}
