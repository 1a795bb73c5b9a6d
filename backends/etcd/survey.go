package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

// batchOps is how many steps a transaction of ours has. The server takes 128 by default.
const batchOps = 64

// Survey shows the lines as they were at one revision. It lists names first, so as
// not to fetch the nodes' data.
func (l *lease) Survey(ctx context.Context, path string, deep bool, report func(...driver.LineInfo)) error {
	s := &survey{conn: l.conn, progress: func() { report() }}
	dir := l.key(names.Dir(path))
	keys := under(dir)
	if !deep {
		keys = lineSpan(dir)
	}
	suspects, err := s.list(ctx, keys, func(key string) bool {
		in, name := kvtree.SplitKey(key)
		return (deep || in == dir) && mayBeEntry(name) && !strings.Contains(in[len(dir)-1:], "/"+names.Reserved+"/")
	})
	if err != nil {
		return err
	}
	byDir, err := s.readEntries(ctx, suspects)
	if err != nil {
		return err
	}
	byLease, err := s.readRecords(ctx, byDir)
	if err != nil {
		return err
	}
	for dir, kvs := range byDir {
		line, err := s.describe(ctx, dir, kvs, byLease)
		if err != nil {
			return err
		}
		report(line)
	}
	return nil
}

// mayBeEntry goes by the name alone, since etcd 3.7 leaves the lease out of a listing of keys.
func mayBeEntry(name string) bool {
	const leastDigits = 8 // The server's own lease ids have more.
	digits := len(name) - len(strings.TrimLeft(name, "0123456789abcdef"))
	return digits > 0 && name[0] != '0' && (digits >= min(len(name), leastDigits) || names.IsEntry(name))
}

// A survey is one call of Survey.
type survey struct {
	*conn
	progress func()
	revision int64 // of the first page
}

// list returns the keys in a span that are wanted.
func (s *survey) list(ctx context.Context, keys span, wanted func(string) bool) (found []span, _ error) {
	err := keys.inPages(maxPageKeys/4, func(req *pb.RangeRequest) (*pb.RangeResponse, error) {
		req.KeysOnly, req.Revision = true, s.revision
		page, err := s.read(ctx, req)
		if err != nil {
			return nil, cutShort(err)
		}
		s.progress()
		s.revision = cmp.Or(s.revision, page.Header.GetRevision())
		for _, kv := range page.Kvs {
			if key := string(kv.Key); wanted(key) {
				found = append(found, span{key: key})
			}
		}
		return page, nil
	})
	return found, err
}

// cutShort has the survey made again if its revision has been compacted.
func cutShort(err error) error {
	if errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("%w: a survey was cut short: %s", driver.ErrUnavailable, err.Error())
	}
	return err
}

// readAll returns the keys in some spans.
func (s *survey) readAll(ctx context.Context, spans []span) (kvs []*mvccpb.KeyValue, _ error) {
	for batch := range slices.Chunk(spans, batchOps) {
		txn := &pb.TxnRequest{}
		for _, keys := range batch {
			txn.Success = append(txn.Success, keys.get())
		}
		found, err := s.readBatch(ctx, txn)
		if err != nil {
			return nil, err
		}
		kvs = append(kvs, found...)
	}
	return kvs, nil
}

func (s *survey) readBatch(ctx context.Context, txn *pb.TxnRequest) (kvs []*mvccpb.KeyValue, _ error) {
	resp, err := s.txn(ctx, txn)
	s.progress()
	for _, op := range resp.GetResponses() {
		kvs = append(kvs, op.GetResponseRange().GetKvs()...)
	}
	return kvs, err
}

// readEntries returns those of some keys that are entries, by their line's directory. Many
// nodes have names that could be an entry's, so it fetches no batch in which none has a lease.
func (s *survey) readEntries(ctx context.Context, keys []span) (map[string][]*mvccpb.KeyValue, error) {
	var ours, others []span
	for _, k := range keys {
		if isOwnEntry([]byte(k.key)) {
			ours = append(ours, k)
		} else {
			others = append(others, k)
		}
	}
	byDir := map[string][]*mvccpb.KeyValue{}
	for _, batch := range slices.AppendSeq(slices.Collect(slices.Chunk(ours, batchOps)), slices.Chunk(others, batchOps)) {
		txn := &pb.TxnRequest{}
		for _, k := range batch {
			get := k.get()
			get.GetRequestRange().Revision = s.revision
			txn.Compare, txn.Failure = append(txn.Compare, unleased(k.key)), append(txn.Failure, get)
		}
		if isOwnEntry([]byte(batch[0].key)) { // These are entries for sure, even if they have left by now.
			txn = &pb.TxnRequest{Success: txn.Failure}
		}
		kvs, err := s.readBatch(ctx, txn)
		if err != nil {
			return nil, cutShort(err)
		}
		for _, kv := range kvs {
			dir, _ := kvtree.SplitKey(string(kv.Key))
			if _, ok := parseEntry(dir, kv); ok {
				byDir[dir] = append(byDir[dir], kv)
			}
		}
	}
	return byDir, nil
}

// readRecords returns the records of our entries' leases. Each is in its own namespace,
// which may be longer than ours: any ancestor of one of its lines.
func (s *survey) readRecords(ctx context.Context, byDir map[string][]*mvccpb.KeyValue) (map[int64]records, error) {
	dirOf := map[int64]string{}
	for dir, kvs := range byDir {
		for _, kv := range kvs {
			if isOwnEntry(kv.Key) {
				dirOf[kv.Lease] = dir
			}
		}
	}
	var places []span
	for lease, dir := range dirOf {
		for end := len(s.cfg.Namespace); end < len(dir)-1; end++ {
			if dir[end] == '/' {
				places = append(places, under(recordsDir(dir[:end], lease)))
			}
		}
	}
	kvs, err := s.readAll(ctx, places)
	if err != nil && !errors.Is(err, driver.ErrDenied) {
		return nil, err
	}
	found := map[int64][]*mvccpb.KeyValue{}
	for _, kv := range kvs {
		found[kv.Lease] = append(found[kv.Lease], kv)
	}
	byLease := make(map[int64]records, len(found))
	for lease, kvs := range found {
		byLease[lease] = parseRecords(kvs)
	}
	return byLease, nil
}

func (s *survey) describe(ctx context.Context, dir string, kvs []*mvccpb.KeyValue, byLease map[int64]records) (driver.LineInfo, error) {
	byKey := make(map[string]*mvccpb.KeyValue, len(kvs))
	for _, kv := range kvs {
		byKey[string(kv.Key)] = kv
	}
	line := driver.LineInfo{Path: strings.TrimSuffix(dir[len(s.cfg.Namespace):], "/")}
	for _, e := range lineOf(dir, kvs) {
		kv := byKey[keyOf(dir, e)]
		known := byLease[kv.Lease]
		info := driver.EntryInfo{Entry: e, Since: known.joined(kv.CreateRevision), Original: known.original(kv)}
		if info.Original == nil && kv.Version > 1 {
			var err error
			if info.Original, err = s.recall(ctx, kv); err != nil {
				return line, err
			}
		}
		line.Entries = append(line.Entries, info)
	}
	return line, nil
}

// recall returns a key's first value, unless that has been compacted.
func (s *survey) recall(ctx context.Context, kv *mvccpb.KeyValue) ([]byte, error) {
	req := &pb.RangeRequest{Key: kv.Key, Revision: kv.CreateRevision}
	if kv.Version == 2 { // A compaction gets here later.
		req.Revision = kv.ModRevision - 1
	}
	resp, err := s.read(ctx, req)
	if s.progress(); err != nil && !driverr.Answered(err) {
		return nil, err
	}
	if len(resp.GetKvs()) == 0 {
		return nil, nil
	}
	return resp.Kvs[0].Value, nil
}

func (l *lease) Evict(ctx context.Context, path string, e driver.Entry) error {
	return l.remove(ctx, keyOf(l.dir(path), e), revisionOf(e))
}
