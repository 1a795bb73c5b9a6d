package etcd

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

// A listing comes in pages, so that no renewal waits long behind it. Each page is
// sized by the one before.
const (
	firstPageKeys = 16
	maxPageKeys   = 4096
	pageBytes     = 1 << 20
)

// Follow has two watches, since one range would also take in siblings such as key-old.
func (k keys) Follow(ctx context.Context, path string, report func([]kvtree.Record) error) error {
	spans := []span{under(k.key(names.Dir(path)))}
	if path != "/" {
		spans = append(spans, span{key: k.key(path)})
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	news := &latestEvents{arrived: make(chan struct{}, 1), byKey: map[string]*mvccpb.KeyValue{}}
	for _, s := range spans {
		starting, cancel := context.WithTimeout(ctx, k.cfg.SessionTimeout)
		w, err := k.watch(starting, s, func(events []*mvccpb.Event, err error) {
			if news.add(events); err != nil {
				fail(err)
			}
		})
		if cancel(); err != nil {
			return err
		}
		defer w.stop()
	}

	kvs, listed, err := k.listAll(ctx, spans, withValues)
	for err == nil {
		if err := report(k.recordsOf(kvs)); err != nil {
			return err
		}
		select {
		case <-news.arrived:
			kvs = news.takeAfter(listed)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

// recordsOf leaves our entries out.
func (k keys) recordsOf(kvs []*mvccpb.KeyValue) []kvtree.Record {
	records := make([]kvtree.Record, 0, len(kvs))
	for _, kv := range kvs {
		if !isOwnEntry(kv.Key) {
			records = append(records, k.recordOf(strings.TrimPrefix(string(kv.Key), k.cfg.Namespace), kv))
		}
	}
	return records
}

// A detail is how much of each key a listing shows.
type detail bool

const withValues, keysOnly detail = false, true

// listAll reads spans as they were at one revision.
func (c *conn) listAll(ctx context.Context, spans []span, shown detail) (kvs []*mvccpb.KeyValue, revision int64, _ error) {
	for _, s := range spans {
		for limit, more := firstPageKeys, true; more; {
			req := s.request()
			req.Limit, req.Revision, req.KeysOnly = int64(limit), revision, shown == keysOnly
			reading, cancel := context.WithTimeout(ctx, c.cfg.SessionTimeout)
			page, err := c.read(reading, req)
			if cancel(); err != nil && revision != 0 {
				// After a compaction the server refuses that revision, but a new listing will do.
				return nil, 0, fmt.Errorf("a listing was cut short: %s", err.Error())
			} else if err != nil {
				return nil, 0, err
			}
			if revision == 0 {
				revision = page.Header.GetRevision()
			}
			size := 0
			for _, kv := range page.Kvs {
				kvs, size, s.key = append(kvs, kv), size+len(kv.Key)+len(kv.Value), string(kv.Key)+"\x00"
			}
			more = page.More && size > 0
			limit = min(max(len(page.Kvs)*pageBytes/max(size, 1), 1), 4*limit, maxPageKeys)
		}
	}
	return kvs, revision, nil
}

// latestEvents keeps the last event of each key, so that it stays small however
// seldom it is emptied.
type latestEvents struct {
	arrived chan struct{}

	mu    sync.Mutex
	byKey map[string]*mvccpb.KeyValue // of a deleted key, the version is zero
}

func (e *latestEvents) add(events []*mvccpb.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, event := range events {
		e.byKey[string(event.Kv.Key)] = event.Kv
	}
	select {
	case e.arrived <- struct{}{}:
	default:
	}
}

func (e *latestEvents) takeAfter(revision int64) (kvs []*mvccpb.KeyValue) {
	e.mu.Lock()
	defer e.mu.Unlock()
	kvs, e.byKey = newerThan(revision, e.byKey), map[string]*mvccpb.KeyValue{}
	return kvs
}

func newerThan(revision int64, byKey map[string]*mvccpb.KeyValue) (kvs []*mvccpb.KeyValue) {
	for _, kv := range byKey {
		if kv.ModRevision > revision {
			kvs = append(kvs, kv)
		}
	}
	return kvs
}
