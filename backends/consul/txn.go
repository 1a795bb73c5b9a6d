package consul

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
)

// An op is one step of a transaction. It leaves out empty fields, which
// api.TxnOp makes the agent decode.
type op struct {
	Verb    api.KVOp
	Key     string
	Value   []byte `json:",omitempty"`
	Flags   uint64 `json:",omitempty"`
	Index   uint64 `json:",omitempty"`
	Session string `json:",omitempty"`
}

// unchanged checks that a key has a ModifyIndex, or is absent if that is zero.
func unchanged(key string, modified uint64) op {
	if modified == 0 {
		return op{Verb: api.KVCheckNotExists, Key: key}
	}
	return op{Verb: api.KVCheckIndex, Key: key, Index: modified}
}

// txn applies all of ops or none. If one fails, the error is a txnErrors.
func (c *conn) txn(ctx context.Context, ops ...op) (api.KVPairs, error) {
	in := make([]struct{ KV op }, len(ops))
	for i := range ops {
		in[i].KV = ops[i]
	}
	var out struct{ Results []struct{ KV *api.KVPair } }
	if err := c.do(ctx, callLane, put("/v1/txn", in, &out)); err != nil {
		return nil, err
	}
	pairs := make(api.KVPairs, 0, len(out.Results))
	for _, result := range out.Results {
		if result.KV != nil {
			pairs = append(pairs, result.KV)
		}
	}
	for _, o := range ops {
		if o.hasResult() && resultOf(o, pairs) < 0 {
			return nil, errors.New("the answer to a transaction lacks the result of a step")
		}
	}
	return pairs, nil
}

// resultOf returns the index of the first result with a step's key, or -1.
func resultOf(o op, results api.KVPairs) int {
	return slices.IndexFunc(results, func(p *api.KVPair) bool { return p.Key == o.Key })
}

// hasResult reports whether Consul answers the step with its key. A success that
// lacks one is not Consul's, and says nothing of the transaction.
func (o op) hasResult() bool {
	return o.Verb == api.KVSet || o.Verb == api.KVLock || o.Verb == api.KVCheckSession || o.Verb == api.KVCheckIndex
}

// txnErrors are the steps that failed. They match driver.ErrRefused.
type txnErrors []api.TxnError

func (e txnErrors) Error() string { return fmt.Sprintf("%v: %.200q", driver.ErrRefused, e[0].What) }
func (txnErrors) Unwrap() error   { return driver.ErrRefused }

// failedAt reports whether err is from a transaction that failed at a step in [from, to).
func failedAt(err error, from, to int) bool {
	failures, _ := errors.AsType[txnErrors](err)
	return slices.ContainsFunc(failures, func(e api.TxnError) bool { return from <= e.OpIndex && e.OpIndex < to })
}
