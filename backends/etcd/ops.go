package etcd

import pb "go.etcd.io/etcd/api/v3/etcdserverpb"

// These spell the parts of a transaction.

func (s span) request() *pb.RangeRequest {
	return &pb.RangeRequest{Key: []byte(s.key), RangeEnd: []byte(s.end)}
}

func (s span) get() *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: s.request()}}
}

func (s span) getKeys() *pb.RequestOp {
	op := s.get()
	op.GetRequestRange().KeysOnly = true
	return op
}

func (s span) delete() *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{
		RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(s.key), RangeEnd: []byte(s.end)},
	}}
}

// keepLease is the lease of a put that leaves the key with the one that it has.
const keepLease = -1

func put(key string, value []byte, lease int64) *pb.RequestOp {
	req := &pb.PutRequest{Key: []byte(key), Value: value, Lease: lease}
	if lease == keepLease {
		req.Lease, req.IgnoreLease = 0, true
	}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: req}}
}

// createdAt holds for an absent key if the revision is zero, as modifiedAt does.
func createdAt(key string, revision int64) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: revision}}
}

func exists(key string) *pb.Compare {
	c := createdAt(key, 0)
	c.Result = pb.Compare_GREATER
	return c
}

// unleased also holds for an absent key.
func unleased(key string) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_LEASE, TargetUnion: &pb.Compare_Lease{}}
}

func modifiedAt(key string, revision int64) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}
}

// hasValue does not hold for an absent key.
func hasValue(key string, value []byte) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: value}}
}

// differsFrom holds for a key that exists, and has another value.
func differsFrom(key string, value []byte) *pb.Compare {
	c := hasValue(key, value)
	c.Result = pb.Compare_NOT_EQUAL
	return c
}
