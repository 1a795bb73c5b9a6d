package etcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

// The stock clients take a lock's name as it is written. Those that are given "/job" are in our
// line. Those that are given "/job/", "job" or "job/" never wait for us, so the lock cannot be
// shared with them. A join looks for their keys, and is refused if it finds one.

// withTrailing widens a line's span to the keys of the name that ends in a slash.
// The slash sorts just before the digits, so one read shows both.
func withTrailing(dir string) span { return span{dir + "/0", lineSpan(dir).end} }

// withBareKeys calls send, and tells it whether to read the keys that lack a leading slash.
func (c *conn) withBareKeys(send func(bare bool) (*pb.TxnResponse, error)) (*pb.TxnResponse, error) {
	bare := !c.rootedOnly.Load()
	resp, err := send(bare)
	if bare && errors.Is(err, rpctypes.ErrPermissionDenied) { // One range is enough for etcd to deny the whole.
		if resp, err = send(false); err == nil {
			c.rootedOnly.Store(true)
		}
	}
	return resp, err
}

// probeBareKeys finds out whether the user may read the keys that lack a leading slash.
// Otherwise the session's first join would, at the cost of a round trip.
func (c *conn) probeBareKeys(ctx context.Context, v via) {
	_, err := send(ctx, v, pb.NewKVClient(v.cc).Range, &pb.RangeRequest{Key: []byte(c.key("/" + names.Reserved)[1:]), CountOnly: true})
	if denied := errors.Is(err, rpctypes.ErrPermissionDenied); denied || err == nil {
		c.rootedOnly.Store(denied)
	}
}

// suspectsIn returns the keys in the answers to a join's reads that may be entries under another spelling.
func suspectsIn(answers []*pb.ResponseOp, dir string) (suspects []string) {
	for _, answer := range answers {
		for _, kv := range answer.GetResponseRange().GetKvs() {
			if inLine := kv.Key[:bytes.LastIndexByte(kv.Key, '/')+1]; string(inLine) == dir {
				continue
			}
			in, name := kvtree.SplitKey(string(kv.Key))
			if _, err := strconv.ParseUint(name, 16, 64); err == nil && mayBeEntry(name) && strings.Trim(in, "/") == strings.Trim(dir, "/") {
				suspects = append(suspects, string(kv.Key))
			}
		}
	}
	return suspects
}

// checkSpellings refuses a lock if one of the suspects is an entry.
func (c *conn) checkSpellings(ctx context.Context, dir string, suspects []string) error {
	for batch := range slices.Chunk(suspects, batchOps) { // A listing of keys does not show their leases.
		txn := &pb.TxnRequest{}
		for _, key := range batch {
			txn.Success = append(txn.Success, span{key: key}.get())
		}
		resp, err := c.txn(ctx, txn)
		if err != nil {
			return driver.NotApplied(err)
		}
		for i, answer := range resp.Responses {
			if in, name := kvtree.SplitKey(batch[i]); name == strconv.FormatInt(only(answer).GetLease(), 16) {
				return fmt.Errorf("%w: one of etcd's own clients has this lock under the name %q, and would not wait for ours; give it the name %q",
					driver.ErrRefused, strings.TrimSuffix(in, "/"), strings.TrimSuffix(dir, "/"))
			}
		}
	}
	return nil
}
