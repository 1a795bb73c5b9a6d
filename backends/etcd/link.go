package etcd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// A link is a connection to one host. A client with several would go on
// sending its share of calls to a silent one.
//
// Calls use the generated stubs, because the client's own methods repeat some
// requests, wait for a connection, and hide breaks in a watch.
type link struct {
	cc     *grpc.ClientConn
	ctx    context.Context // ends when the link is dropped
	cancel context.CancelFunc
	host   string

	// proxied is set unless the host has shown that it is a member. A proxy passes
	// single calls on, but runs keep-alives and watches in its own way.
	proxied atomic.Bool
	cluster atomic.Uint64 // zero until a reply has named it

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

// route returns the present link, and waits for one if need be.
func (c *conn) route(ctx context.Context) (via, error) {
	s := c.currentSearch()
	if s == nil {
		return via{}, driver.ErrUnavailable
	}
	if err := wait.For(ctx, s.done); err != nil {
		return via{}, fmt.Errorf("%w: no host has answered: %w", driver.ErrUnavailable, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return via{link: s.link, token: c.token}, s.err
}

// do makes a call. It repeats it only for a token that has expired, which the
// server sees before it applies anything.
func (c *conn) do(ctx context.Context, call func(via) error) error {
	for logins := 0; ; logins++ {
		v, err := c.route(ctx)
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

type reply interface{ GetHeader() *pb.ResponseHeader }

// send makes one unary call.
func send[Req proto.Message, Resp reply](ctx context.Context, v via, method func(context.Context, Req, ...grpc.CallOption) (Resp, error), req Req) (Resp, error) {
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
	if tooLarge(err, func() int { return proto.Size(req) }) {
		return resp, fmt.Errorf("%w: %s", errTooLarge, textOf(err))
	}
	if err = v.translate(err); reached.Addr == nil {
		err = driver.NotApplied(err)
	}
	if err := v.heardFrom(resp.GetHeader().GetClusterId()); err != nil {
		return *new(Resp), err
	}
	return resp, err
}

func (c *conn) txn(ctx context.Context, req *pb.TxnRequest) (resp *pb.TxnResponse, err error) {
	floor := c.amnesia.revision.Highest()
	err = c.do(ctx, func(v via) (err error) {
		resp, err = send(ctx, v, pb.NewKVClient(v.cc).Txn, req)
		return err
	})
	if err != nil {
		return nil, err
	}
	asked := req.Failure
	if resp.Succeeded {
		asked = req.Success
	}
	if len(resp.Responses) != len(asked) {
		return nil, fmt.Errorf("a transaction of %d steps got %d answers", len(asked), len(resp.Responses))
	}
	if len(asked) > 0 { // A member answers a transaction with no steps from its own copy.
		c.amnesia.note(resp.Header, floor)
	}
	return resp, nil
}

func (c *conn) read(ctx context.Context, req *pb.RangeRequest) (resp *pb.RangeResponse, err error) {
	err = c.do(ctx, func(v via) (err error) {
		resp, err = c.readVia(ctx, v, req)
		return err
	})
	return resp, err
}

func (c *conn) readVia(ctx context.Context, v via, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	floor := c.amnesia.revision.Highest()
	resp, err := send(ctx, v, pb.NewKVClient(v.cc).Range, req)
	c.amnesia.note(resp.GetHeader(), floor)
	return resp, err
}

// pace slows down a loop that has had to start again, once that has happened often.
func pace(ctx context.Context, rounds int) error {
	const free = 3
	if rounds < free {
		return driver.NotApplied(ctx.Err())
	}
	return driver.NotApplied(wait.Sleep(ctx, rand.N(time.Millisecond<<min(rounds-free, 8))))
}
