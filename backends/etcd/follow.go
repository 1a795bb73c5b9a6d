package etcd

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/fanout"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/wait"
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
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	f, err := k.startFeed(ctx, withValues, spans...)
	if err != nil {
		return err
	}
	listing, err := f.list(ctx)
	if err == nil {
		err = report(listing)
	}
	if err != nil {
		return err
	}
	return kvtree.Follow(ctx, f.next, report)
}

func (l *lease) FeedChildren(ctx context.Context, path string) (driver.ChildFeed, error) {
	f, err := keys{l}.startFeed(ctx, keysOnly, under(l.key(names.Dir(path))))
	if err != nil {
		return nil, err
	}
	return kvtree.ChildFeed(f.keys, path, f.next), nil
}

// A keyFeed lists some spans, and then has the last event of each key in them. The version of a deleted key is zero.
type keyFeed struct {
	keys    keys
	spans   []span
	shown   detail
	backlog fanout.Backlog[*mvccpb.KeyValue]
	listed  int64 // the listing's revision; zero until there is one
	heard   int64 // the revision of the latest event that has been taken
}

// startFeed watches the spans until ctx ends.
func (k keys) startFeed(ctx context.Context, shown detail, spans ...span) (*keyFeed, error) {
	f := &keyFeed{keys: k, spans: spans, shown: shown}
	for _, s := range spans {
		starting, cancel := context.WithTimeout(ctx, k.cfg.SessionTimeout)
		w, err := k.watch(starting, s, f.add)
		if cancel(); err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, w.stop)
	}
	return f, nil
}

func (f *keyFeed) add(events []*mvccpb.Event, err error) {
	if err != nil {
		f.backlog.End(err)
		return
	}
	changes := map[string]*mvccpb.KeyValue{}
	for _, e := range events {
		if changes[string(e.Kv.Key)] = e.Kv; f.shown == keysOnly {
			e.Kv.Value = nil
		}
	}
	f.backlog.Add(changes)
}

func (f *keyFeed) list(ctx context.Context) ([]kvtree.Record, error) {
	kvs, revision, err := f.keys.listAll(ctx, f.spans, f.shown)
	f.listed = revision
	return f.keys.recordsOf(kvs), err
}

// next is a kvtree.KeyFeed.
func (f *keyFeed) next(ctx context.Context, revision uint64) (listing []kvtree.Record, _ driver.Signal, err error) {
	if f.listed == 0 {
		if listing, err = f.list(ctx); err != nil {
			return nil, nil, err
		}
	}
	for records := listing; ; {
		changes, more, err := f.take()
		if records = append(records, changes...); err != nil || uint64(max(f.heard, f.listed)) >= revision {
			return records, more, err
		}
		if err := wait.For(ctx, more); err != nil {
			return nil, nil, err
		}
	}
}

// take returns the changes that are newer than the listing, and a signal for the next.
func (f *keyFeed) take() ([]kvtree.Record, driver.Signal, error) {
	var kvs []*mvccpb.KeyValue
	changes, more, err := f.backlog.Take()
	for _, kv := range changes {
		if f.heard = max(f.heard, kv.ModRevision); kv.ModRevision > f.listed {
			kvs = append(kvs, kv)
		}
	}
	return f.keys.recordsOf(kvs), more, err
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
	read := func(req *pb.RangeRequest) (*pb.RangeResponse, error) {
		req.Revision, req.KeysOnly = revision, shown == keysOnly
		ctx, cancel := context.WithTimeout(ctx, c.cfg.SessionTimeout)
		defer cancel()
		page, err := c.read(ctx, req)
		if err != nil && revision != 0 { // After a compaction the server refuses that revision, but a new listing will do.
			return nil, fmt.Errorf("a listing was cut short: %s", err.Error())
		}
		kvs, revision = append(kvs, page.GetKvs()...), cmp.Or(revision, page.GetHeader().GetRevision())
		return page, err
	}
	for _, s := range spans {
		if err := s.inPages(firstPageKeys, read); err != nil {
			return nil, 0, err
		}
	}
	return kvs, revision, nil
}

// inPages calls read with the request for each page of a span. The first page has up to limit keys.
func (s span) inPages(limit int, read func(*pb.RangeRequest) (*pb.RangeResponse, error)) error {
	for {
		req := s.request()
		req.Limit = int64(limit)
		page, err := read(req)
		if err != nil || !page.More || len(page.Kvs) == 0 {
			return err
		}
		size := 1
		for _, kv := range page.Kvs {
			size += len(kv.Key) + len(kv.Value)
		}
		s.key = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
		limit = min(max(len(page.Kvs)*pageBytes/size, 1), 4*limit, maxPageKeys)
	}
}
