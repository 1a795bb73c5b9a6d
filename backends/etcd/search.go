package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/hedge"
	"github.com/coord/coord/internal/kit/hosts"
	"github.com/coord/coord/internal/kit/onecluster"
	"github.com/coord/coord/internal/wait"
)

// A search looks for a host that answers, and then holds the link to it. Calls
// share one, so it does not end with any of them.
type search struct {
	ctx    context.Context
	cancel context.CancelFunc // also drops the link

	done  chan struct{} // guards the rest
	link  *link
	err   error
	ended time.Time
}

// spent reports whether the search has no link to give, now or later.
func (s *search) spent() bool {
	if !wait.Closed(s.done) {
		return s.ctx.Err() != nil
	}
	return s.err != nil || s.link.ctx.Err() != nil
}

// tookMostOfTheTime reports whether a call that began at a moment has waited for
// the search longer than it has had the link.
func (s *search) tookMostOfTheTime(began time.Time) bool {
	return wait.Closed(s.done) && s.ended.Sub(began) > time.Since(s.ended)
}

// currentSearch starts a search if the last is spent. It returns nil after Close.
func (c *conn) currentSearch() *search {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.search != nil {
		if !c.search.spent() {
			return c.search
		}
		c.search.cancel()
	}
	s := &search{done: make(chan struct{})}
	s.ctx, s.cancel = context.WithCancel(c.ctx)
	c.turn++
	first := c.turn
	started := c.workers.Go(func() {
		defer close(s.done)
		s.link, s.err = c.find(s.ctx, first)
		s.ended = time.Now()
	})
	if !started {
		return nil
	}
	c.search = s
	return s
}

// find tries the hosts in turn. The link that it returns ends with ctx.
func (c *conn) find(ctx context.Context, first int) (*link, error) {
	addrs := c.hosts()
	round := hosts.Search{First: first, Count: len(addrs), HeadStart: hedge.Stagger}
	found, host, failures := hosts.Find(ctx, round, func(trying context.Context, host int) (*link, error) {
		k, err := c.dial(ctx, onecluster.Host{Name: addrs[host], Addr: addrs[host]})
		if err != nil {
			return nil, err
		}
		if err = c.greet(trying, k, len(addrs) > 1); err == nil {
			err = c.admit(k)
		}
		if err != nil {
			k.cancel()
			return nil, driver.NotApplied(err)
		}
		return k, nil
	}, func(k *link) { k.cancel() })
	if failures != nil {
		return nil, failures
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.turn = host // If it fails, the next search comes to it last.
	return found, nil
}

// itsOwnConnection stands for the hosts of a borrowed client that offers no choice.
const itsOwnConnection = ""

func (c *conn) hosts() []string {
	if c.borrowed == nil {
		return c.addrs
	}
	if hosts := c.borrowed.Endpoints(); len(hosts) > 1 && c.borrowed.ActiveConnection().GetState() != connectivity.Shutdown {
		return hosts
	}
	return []string{itsOwnConnection}
}

// dial makes a link that ends with ctx. It does not wait for the host.
func (c *conn) dial(ctx context.Context, host onecluster.Host) (*link, error) {
	cc, hangUp, err := c.connection(host)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrRefused, err)
	}
	k := &link{cc: cc, host: host.Name}
	k.ctx, k.cancel = context.WithCancel(ctx)
	started := c.workers.Go(func() {
		<-k.ctx.Done()
		_ = hangUp()
	})
	if !started {
		k.cancel()
		return nil, errors.Join(errDisconnected, hangUp())
	}
	return k, nil
}

func (c *conn) connection(host onecluster.Host) (_ *grpc.ClientConn, hangUp func() error, _ error) {
	switch {
	case c.borrowed == nil:
		client, err := clientv3.New(c.clientConfig(host))
		if err != nil {
			return nil, nil, err
		}
		return client.ActiveConnection(), client.Close, nil
	case host.Name == itsOwnConnection:
		return c.borrowed.ActiveConnection(), func() error { return nil }, nil
	default:
		cc, err := c.borrowed.Dial(host.Name)
		return cc, cc.Close, err
	}
}

func (c *conn) clientConfig(host onecluster.Host) clientv3.Config {
	// One attempt a call: the client would send an expired token a hundred times.
	cfg := clientv3.Config{Endpoints: []string{host.Addr}, TLS: c.cfg.TLS, Logger: zap.NewNop(), MaxUnaryRetries: 1}
	// With windows that adapt, gRPC follows nearly every reply with a ping.
	cfg.DialOptions = []grpc.DialOption{grpc.WithStaticStreamWindowSize(4 << 20), grpc.WithStaticConnWindowSize(4 << 20)}
	if c.cfg.TLS != nil {
		cfg.DialOptions = append(cfg.DialOptions, grpc.WithTransportCredentials(currentTLS{credentials.NewTLS(c.cfg.TLS), c.cfg}))
	}
	if c.cfg.TLS != nil && c.cfg.TLS.ServerName != "" {
		cfg.DialOptions = append(cfg.DialOptions, grpc.WithAuthority(c.cfg.TLS.ServerName)) // gRPC overwrites ServerName.
	} else if host.Addr != host.Name {
		cfg.DialOptions = append(cfg.DialOptions, grpc.WithAuthority(host.Name))
	}
	return cfg
}

// greet checks that a host answers, and finds out whether it is a member. It needs
// no login: a denial is an answer too.
func (c *conn) greet(ctx context.Context, k *link, hasRivals bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	v := via{link: k}
	var reading sync.WaitGroup
	var readErr error
	if hasRivals { // A member that was just cut off from its peers does not know it yet.
		reading.Go(func() {
			_, readErr = send(ctx, v, pb.NewKVClient(k.cc).Range, &pb.RangeRequest{Key: []byte(c.key("/")), CountOnly: true})
		})
	}
	member, err := isMember(ctx, v)
	if err != nil {
		cancel()
	}
	reading.Wait()
	k.proxied.Store(!member)
	if err != nil || driverr.Answered(readErr) {
		return err
	}
	return readErr
}

// isMember asks for a watch on an empty range. A member signs its refusal with its
// id. A proxy that handles streams itself refuses by itself, and has no id.
func isMember(ctx context.Context, v via) (bool, error) {
	var refused *pb.WatchResponse
	stream, err := pb.NewWatchClient(v.cc).Watch(v.outgoing(ctx))
	if err == nil {
		_ = stream.Send(createRequest(span{"/", "/"}.watchRequest())) // Recv reports a failure.
		refused, err = stream.Recv()
	}
	connected := status.Code(err) != codes.Unavailable
	if err = v.translate(err); connected && driverr.Answered(err) {
		return false, nil // The host takes no watches, but may take other calls.
	}
	return refused.GetHeader().GetMemberId() != 0, cmp.Or(err, v.heardFrom(refused.GetHeader().GetClusterId()))
}
