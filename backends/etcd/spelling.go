package etcd

import (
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

// txnWithSpellings adds the reads that find such keys to both branches of a line's transaction.
func (c *conn) txnWithSpellings(ctx context.Context, txn *pb.TxnRequest, dir string) (*pb.TxnResponse, error) {
	with := func(spans ...span) (*pb.TxnResponse, error) {
		reads := make([]*pb.RequestOp, len(spans))
		for i, keys := range spans {
			reads[i] = keys.get()
			reads[i].GetRequestRange().KeysOnly = true
		}
		return c.txn(ctx, &pb.TxnRequest{Compare: txn.Compare, Success: slices.Concat(txn.Success, reads), Failure: slices.Concat(txn.Failure, reads)})
	}
	trailing := lineSpan(dir + "/")
	if c.rootedOnly.Load() {
		return with(trailing)
	}
	bare := span{dir[1:] + "/", lineSpan(dir[1:]).end} // The slash sorts just before the digits.
	resp, err := with(trailing, bare)
	if errors.Is(err, rpctypes.ErrPermissionDenied) { // One range is enough for etcd to deny the whole.
		if resp, err = with(trailing); err == nil {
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

// checkSpellings takes the answers to those reads.
func (c *conn) checkSpellings(ctx context.Context, dir string, answers []*pb.ResponseOp) error {
	var suspects []string
	for _, answer := range answers {
		for _, kv := range answer.GetResponseRange().GetKvs() {
			in, name := kvtree.SplitKey(string(kv.Key))
			if _, err := strconv.ParseUint(name, 16, 64); err == nil && mayBeEntry(name) && strings.Trim(in, "/") == strings.Trim(dir, "/") {
				suspects = append(suspects, string(kv.Key))
			}
		}
	}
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
