package etcd

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/etcd"
	"github.com/coord/coord/recipes/counter"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// An etcdGateway passes gRPC calls on, and can answer an applied write with an error.
type etcdGateway struct {
	pb.UnimplementedKVServer
	upstream *grpc.ClientConn
	spoil    atomic.Uint32 // the code for the next applied write
}

func (g *etcdGateway) Range(ctx context.Context, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	return pb.NewKVClient(g.upstream).Range(ctx, req)
}

func (g *etcdGateway) Txn(ctx context.Context, req *pb.TxnRequest) (*pb.TxnResponse, error) {
	resp, err := pb.NewKVClient(g.upstream).Txn(ctx, req)
	if err == nil && resp.Succeeded && len(req.Compare) > 0 {
		if code := codes.Code(g.spoil.Swap(0)); code != codes.OK {
			return nil, status.Error(code, "the gateway gave up")
		}
	}
	return resp, err
}

// relay serves the other services. An Empty keeps any message as unknown fields.
func (g *etcdGateway) relay(_ any, down grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(down)
	up, err := g.upstream.NewStream(down.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	go func() { // The handler's return ends it.
		_ = forward(down.RecvMsg, up.SendMsg)
		_ = up.CloseSend()
	}()
	return forward(up.RecvMsg, down.SendMsg)
}

func forward(receive, send func(any) error) error {
	for {
		var message emptypb.Empty
		err := receive(&message)
		if err == nil {
			err = send(&message)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// borrowBehindGateway opens a session on a stock client, which has its own retries.
func borrowBehindGateway(f *fixture.Fixture) (*etcdGateway, coord.Session) {
	f.Helper()
	direct, err := f.Server.EtcdClient()
	f.Must(err)
	f.Cleanup(func() { direct.Close() })

	g := &etcdGateway{upstream: direct.ActiveConnection()}
	front := grpc.NewServer(grpc.UnknownServiceHandler(g.relay))
	pb.RegisterKVServer(front, g)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.Must(err)
	go front.Serve(listener) //nolint:errcheck // Stop ends it.
	f.Cleanup(front.Stop)

	config := f.Server.EtcdConfig()
	config.Endpoints = []string{listener.Addr().String()}
	client, err := clientv3.New(config)
	f.Must(err)
	f.Cleanup(func() { client.Close() })
	return g, f.OpenDriver(etcd.FromClient(client))
}

func TestBorrowedEtcdClientWritesOnce(t *testing.T) {
	t.Parallel()
	for _, code := range []codes.Code{codes.Canceled, codes.DeadlineExceeded} {
		t.Run(code.String(), func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, testserver.Shared(t, testserver.Etcd), 2*time.Minute)
			gateway, s := borrowBehindGateway(f)
			count, err := counter.New[int64](s, "/count")
			f.Must(err)
			f.Must(count.Set(f.Ctx, 0))

			gateway.spoil.Store(uint32(code))
			added := fixture.ErrOf(count.Add(f.Ctx, 1))
			if n, err := count.Get(f.Ctx); n != 1 || err != nil {
				t.Errorf("after adding 1 to 0 the counter reads %d, %v", n, err)
			}
			gateway.spoil.Store(uint32(code))
			created := fixture.ErrOf(s.Nodes().Create(f.Ctx, "/count/item-", nil, coord.Sequential))
			if items, err := s.Nodes().Children(f.Ctx, "/count"); len(items) != 1 || err != nil {
				t.Errorf("one Create made %q, %v", items, err)
			}
			f.WantErr(added, coord.ErrUnknownOutcome)
			f.WantErr(created, coord.ErrUnknownOutcome)
		})
	}
}
