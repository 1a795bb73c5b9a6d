package etcd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// A link is a connection to one member. A client with several would go on
// sending its share of calls to a silent one.
//
// Calls use the generated stubs, because the client's own methods repeat some
// requests, wait for a connection, and hide breaks in a watch.
type link struct {
	cc     *grpc.ClientConn
	ctx    context.Context // ends when the link is dropped
	cancel context.CancelFunc

	mu      sync.Mutex
	watches *watchStream
}

// A via is the way that one attempt at a call takes.
type via struct {
	*link
	token string
}

var noSizeLimit = grpc.MaxCallRecvMsgSize(math.MaxInt32)

// outgoing adds what every request carries.
func (v via) outgoing(ctx context.Context) context.Context {
	if v.token == "" {
		return metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader,
		rpctypes.TokenFieldNameGRPC, v.token)
}

// route returns the present link, and makes one to the next member if need be.
func (c *conn) route() (via, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return via{}, driver.ErrUnavailable
	}
	if c.link == nil || c.link.ctx.Err() != nil {
		client := c.borrowed
		if client == nil {
			c.turn = (c.turn + 1) % len(c.addrs)
			var err error
			client, err = clientv3.New(c.clientConfig(c.addrs[c.turn]))
			if err != nil {
				return via{}, fmt.Errorf("%w: %w", driver.ErrRefused, err)
			}
		}
		k := &link{cc: client.ActiveConnection()}
		k.ctx, k.cancel = context.WithCancel(c.ctx)
		if client != c.borrowed {
			c.workers.Go(func() {
				<-k.ctx.Done()
				_ = client.Close()
			})
		}
		c.link = k
	}
	return via{link: c.link, token: c.token}, nil
}

func (c *conn) clientConfig(addr string) clientv3.Config {
	// One attempt a call: the client would send an expired token a hundred times.
	cfg := clientv3.Config{Endpoints: []string{addr}, TLS: c.cfg.TLS, Logger: zap.NewNop(), MaxUnaryRetries: 1}
	// With windows that adapt, gRPC follows nearly every reply with a ping.
	cfg.DialOptions = []grpc.DialOption{grpc.WithStaticStreamWindowSize(4 << 20), grpc.WithStaticConnWindowSize(4 << 20)}
	if cfg.TLS != nil && cfg.TLS.ServerName != "" {
		cfg.DialOptions = append(cfg.DialOptions, grpc.WithAuthority(cfg.TLS.ServerName)) // gRPC overwrites ServerName.
	}
	return cfg
}

// do makes a call. It repeats it only for a token that has expired, which the
// server sees before it applies anything.
func (c *conn) do(ctx context.Context, call func(via) error) error {
	for logins := 0; ; logins++ {
		v, err := c.route()
		if err != nil {
			return err
		}
		if c.cfg.User != "" && (v.token == "" || logins > 0) {
			if v.token, err = c.logIn(ctx, v, logins > 0); err != nil {
				return err
			}
		}
		err = call(v)
		if !errors.Is(err, errStaleToken) || logins == 2 {
			return err
		}
		c.mu.Lock()
		if c.token == v.token {
			c.token = ""
		}
		c.mu.Unlock()
	}
}

// logIn returns a token, which is empty if the cluster has no authentication.
func (c *conn) logIn(ctx context.Context, v via, demanded bool) (string, error) {
	select {
	case c.login <- struct{}{}:
		defer func() { <-c.login }()
	case <-ctx.Done():
		return "", driverr.NotApplied(ctx.Err())
	}
	c.mu.Lock()
	token := c.token
	c.mu.Unlock()
	if token != "" || c.open && !demanded {
		return token, nil
	}
	v.token = ""
	resp, err := send(ctx, v, pb.NewAuthClient(v.cc).Authenticate, &pb.AuthenticateRequest{Name: c.cfg.User, Password: c.cfg.Password})
	if c.open = errors.Is(err, rpctypes.ErrAuthNotEnabled); c.open {
		return "", nil
	}
	if err != nil {
		return "", driverr.NotApplied(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.token = resp.Token
	return resp.Token, nil
}

// send makes one unary call.
func send[Req, Resp any](ctx context.Context, v via, method func(context.Context, Req, ...grpc.CallOption) (Resp, error), req Req) (Resp, error) {
	var reached peer.Peer
	// A borrowed client sends any request again after these codes, unless ctx has ended.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	once := grpc.OnFinish(func(err error) {
		if code := status.Code(err); code == codes.Canceled || code == codes.DeadlineExceeded {
			cancel()
		}
	})
	resp, err := method(v.outgoing(ctx), req, noSizeLimit, grpc.Peer(&reached), once)
	if err = v.translate(err); reached.Addr == nil {
		err = driverr.NotApplied(err)
	}
	return resp, err
}

func (c *conn) txn(ctx context.Context, req *pb.TxnRequest) (resp *pb.TxnResponse, err error) {
	err = c.do(ctx, func(v via) (err error) {
		resp, err = send(ctx, v, pb.NewKVClient(v.cc).Txn, req)
		return err
	})
	return resp, err
}

func (c *conn) read(ctx context.Context, req *pb.RangeRequest) (resp *pb.RangeResponse, err error) {
	err = c.do(ctx, func(v via) (err error) {
		resp, err = send(ctx, v, pb.NewKVClient(v.cc).Range, req)
		return err
	})
	return resp, err
}
