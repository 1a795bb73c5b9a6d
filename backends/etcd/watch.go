package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// A watchStream carries a link's watches. They always start from now: one that
// starts in the past waits for a 100 ms timer on the server.
type watchStream struct {
	ctx    context.Context
	cancel context.CancelFunc
	queued chan struct{}

	mu      sync.Mutex
	outbox  []*pb.WatchRequest
	pending []*watch // the server answers creates in order, and refusals carry no id
	watches map[int64]*watch
	lastID  int64
	retired bool // it takes no new watch, and ends with its last
}

// A watch that has started gets every event after its revision, in order, or
// else an error.
type watch struct {
	stream   *watchStream
	id       int64
	deliver  func([]*mvccpb.Event, error)
	created  chan struct{}
	revision int64
	err      error
}

// startWatch asks for a watch, and does not wait for the answer.
func (c *conn) startWatch(v via, req *pb.WatchCreateRequest, deliver func([]*mvccpb.Event, error)) *watch {
	v.mu.Lock()
	defer v.mu.Unlock()
	w := &watch{deliver: deliver, created: make(chan struct{})}
	if v.watches != nil && v.watches.add(w, req) {
		return w
	}
	s := &watchStream{queued: make(chan struct{}, 1), watches: map[int64]*watch{}}
	s.ctx, s.cancel = context.WithCancel(v.ctx)
	s.add(w, req)
	v.watches = s
	if !c.spawn(func() { s.fail(driverr.NotApplied(v.translate(s.run(c, v)))) }) {
		s.fail(errDisconnected)
	}
	return w
}

func (s *watchStream) add(w *watch, req *pb.WatchCreateRequest) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired {
		return false
	}
	s.lastID++
	w.stream, w.id, req.WatchId = s, s.lastID, s.lastID
	s.watches[w.id], s.pending = w, append(s.pending, w)
	s.post(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: req}})
	return true
}

// post queues a request, since sending may block. The caller holds s.mu.
func (s *watchStream) post(req *pb.WatchRequest) {
	s.outbox = append(s.outbox, req)
	select {
	case s.queued <- struct{}{}:
	default:
	}
}

func (s *watchStream) run(c *conn, v via) error {
	stream, err := pb.NewWatchClient(v.cc).Watch(v.outgoing(s.ctx), noSizeLimit)
	if err != nil {
		return err
	}
	c.spawn(func() { s.sendAll(stream) })
	for {
		resp, err := stream.Recv()
		if err != nil {
			return err
		}
		s.dispatch(resp)
	}
}

func (s *watchStream) sendAll(stream pb.Watch_WatchClient) {
	for {
		select {
		case <-s.queued:
		case <-s.ctx.Done():
			return
		}
		s.mu.Lock()
		outbox := s.outbox
		s.outbox = nil
		s.mu.Unlock()
		for _, req := range outbox {
			_ = stream.Send(req) // Recv reports a failure.
		}
	}
}

func (s *watchStream) dispatch(resp *pb.WatchResponse) {
	s.mu.Lock()
	w := s.watches[resp.WatchId]
	if resp.Created && len(s.pending) > 0 {
		w, s.pending = s.pending[0], s.pending[1:]
		if w.revision = resp.Header.GetRevision(); resp.Canceled {
			w.err = refusal(resp.CancelReason)
			s.retired = true // A stream keeps the token that it began with.
		}
		close(w.created)
	}
	s.mu.Unlock()
	switch {
	case w == nil:
	case resp.Created:
	case resp.Canceled:
		w.stop()
		w.deliver(nil, fmt.Errorf("%w: the server ended a watch", driver.ErrUnavailable))
	case len(resp.Events) > 0:
		w.deliver(resp.Events, nil)
	}
}

func refusal(reason string) error {
	// etcd 3.4 says "permission denied" for a stale token too. A read tells them apart.
	if strings.Contains(reason, "auth") || strings.Contains(reason, "permission") || strings.Contains(reason, "user name") {
		return fmt.Errorf("%w: %s", errOutdatedToken, reason)
	}
	return fmt.Errorf("%w: %s", driver.ErrRefused, reason)
}

func (s *watchStream) fail(err error) {
	s.cancel()
	s.mu.Lock()
	for _, w := range s.pending {
		delete(s.watches, w.id)
		w.err = err
		close(w.created)
	}
	watches := s.watches
	s.retired, s.pending, s.watches = true, nil, nil
	s.mu.Unlock()
	for _, w := range watches {
		w.deliver(nil, errDisconnected)
	}
}

// started waits for the server to set the watch up.
func (w *watch) started(ctx context.Context) error {
	select {
	case <-w.created:
		return w.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *watch) stop() {
	s := w.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watches[w.id] == nil {
		return
	}
	delete(s.watches, w.id)
	if s.retired && len(s.watches) == 0 {
		s.cancel()
	}
	s.post(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: w.id}}})
}

func (s span) watchRequest(filters ...pb.WatchCreateRequest_FilterType) *pb.WatchCreateRequest {
	return &pb.WatchCreateRequest{Key: []byte(s.key), RangeEnd: []byte(s.end), Filters: filters}
}

// watchOnce calls fire at the first event that matters, or when it could miss one.
func (c *conn) watchOnce(ctx context.Context, keys span, matters func(*mvccpb.Event) bool, fire func()) error {
	return c.do(ctx, func(v via) error {
		watching, cancel := context.WithCancel(ctx)
		w := c.startWatch(v, keys.watchRequest(), func(events []*mvccpb.Event, err error) {
			if err != nil || slices.ContainsFunc(events, matters) {
				cancel()
			}
		})
		if err := w.started(ctx); err != nil {
			cancel()
			w.stop()
			if errors.Is(err, errStaleToken) {
				count := keys.request()
				count.CountOnly = true
				_, denied := send(ctx, v, pb.NewKVClient(v.cc).Range, count)
				return cmp.Or(denied, err)
			}
			return err
		}
		context.AfterFunc(watching, func() {
			fire()
			w.stop()
		})
		return nil
	})
}
