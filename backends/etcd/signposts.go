package etcd

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
)

// signpostsAtOnce bounds the requests of one FindSignposts that are under way together.
const signpostsAtOnce = 16

func (l *lease) Namespace() string { return l.cfg.Namespace }

func (l *lease) FindSignposts(ctx context.Context, namespaces []string) ([]driver.FoundSignpost, error) {
	return kvtree.FindSignposts(ctx, namespaces, signpostsAtOnce, func(ctx context.Context, key string) (kvtree.Record, error) {
		resp, err := l.txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{span{key: key}.get()}})
		if err != nil {
			return kvtree.Record{}, err
		}
		return keys{l}.recordOf(key, only(resp.Responses[0])), nil
	})
}
