package security

import (
	"context"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/coord/coord/backends/etcd"
	"github.com/coord/coord/rig/testserver"
)

// A join also reads keys outside the namespace, unless the user may not.
func TestEtcdFirstLockWithTheLeastRightsIsOneRequest(t *testing.T) {
	on(t, []testserver.Kind{testserver.Etcd, testserver.Etcd34}, func(s scene) {
		var joins atomic.Int32
		count := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			if txn, ok := req.(*pb.TxnRequest); ok && len(txn.Success) > 2 && txn.Success[0].GetRequestPut() != nil {
				joins.Add(1)
			}
			return invoke(ctx, method, req, reply, cc, opts...)
		}
		a := s.newAccount()
		client, err := clientv3.New(clientv3.Config{
			Endpoints: []string{s.Server.Addr()}, TLS: s.Server.Credentials().TLSConfig(), Username: a.user, Password: a.secret,
			Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(count)},
		})
		s.Must(err)
		s.Cleanup(func() { _ = client.Close() })
		if s.lock(s.OpenDriver(etcd.FromClient(client))); joins.Load() != 1 {
			s.Errorf("the lock took %d requests", joins.Load())
		}
	})
}
