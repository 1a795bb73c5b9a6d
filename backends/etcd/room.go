package etcd

import (
	"errors"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"
)

// A size is that of a transaction, or of a part of one.
type size struct{ steps, bytes int }

// defaultRoom suits a server with the default --max-txn-ops, 128, of which the check of the epoch takes one.
// The bytes are far below its limit, so that no renewal waits long behind a batch.
var defaultRoom = size{steps: 127, bytes: 256 << 10}

// A room is how large a batch may be. No client can ask a server for its limits, so the room
// shrinks whenever the server finds a batch too large.
type room struct {
	mu   sync.Mutex
	most size
}

// fits returns how many parts of a size would fill the room.
func (r *room) fits(part size) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return min(r.most.steps/part.steps, r.most.bytes/part.bytes)
}

// learn takes the error of a batch's transaction.
func (r *room) learn(txn *pb.TxnRequest, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case errors.Is(err, rpctypes.ErrTooManyOps):
		r.most.steps = min(r.most.steps, len(txn.Success)/2)
	case errors.Is(err, rpctypes.ErrRequestTooLarge), errors.Is(err, errTooLarge):
		r.most.bytes = min(r.most.bytes, proto.Size(txn)/2)
	}
}
