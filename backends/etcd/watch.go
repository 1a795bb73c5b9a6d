package etcd

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// A watchStream carries a link's watches. They always start from now: one that
// starts in the past waits for a 100 ms timer on the server.
//
// A proxy numbers watches itself, and answers in any order. So there each watch
// has a stream of its own.
type watchStream struct {
	sole   bool // it is for one watch, whatever id the answers have
	ctx    context.Context
	cancel context.CancelFunc
	queued wait.Bell

	mu       sync.Mutex
	outbox   []*pb.WatchRequest
	pending  map[int64]*watch // not yet answered
	refusals []error          // of some that are pending: a refusal carries no id
	watches  map[int64]*watch
	nextID   int64
	retired  bool // it takes no new watch, and ends with its last
}

// firstWatchID is far from the ids of a server that ignores ours, and counts from zero.
const firstWatchID = 1 << 20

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
	s := &watchStream{
		sole:    v.proxied.Load(),
		queued:  make(wait.Bell, 1),
		pending: map[int64]*watch{},
		watches: map[int64]*watch{},
		nextID:  firstWatchID,
	}
	s.ctx, s.cancel = context.WithCancel(v.ctx)
	if s.sole {
		req.RangeEnd = []byte(span{string(req.Key), string(req.RangeEnd)}.unshared().end)
	}
	s.add(w, req)
	v.watches = s
	if !c.workers.Go(func() { s.fail(driver.NotApplied(v.translate(s.run(c, v)))) }) {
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
	w.stream, w.id, req.WatchId = s, s.nextID, s.nextID
	s.nextID++
	s.watches[w.id], s.pending[w.id], s.retired = w, w, s.sole
	s.post(createRequest(req))
	return true
}

func createRequest(req *pb.WatchCreateRequest) *pb.WatchRequest {
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: req}}
}

// unshared returns a span that has the same nodes and entries, and is equal to no
// other. A proxy merges the watches of equal spans. It may then skip events, or move
// a watch onto one that has ended.
func (s span) unshared() span {
	if s.end == "" {
		return span{s.key, s.key + "\x00" + rand.Text()}
	}
	last := len(s.end) - 1
	return span{s.key, s.end[:last] + string([]byte{s.end[last] - 1, 0xff, 0xff}) + rand.Text()} // No UTF-8 has that byte.
}

// post queues a request, since sending may block. The caller holds s.mu.
func (s *watchStream) post(req *pb.WatchRequest) {
	s.outbox = append(s.outbox, req)
	s.queued.Ring()
}

func (s *watchStream) run(c *conn, v via) error {
	// A borrowed client logs in first, over its own connection, whose host may be silent.
	tooSlow := time.AfterFunc(c.cfg.SessionTimeout/2, s.cancel)
	stream, err := pb.NewWatchClient(v.cc).Watch(v.outgoing(s.ctx), noSizeLimit)
	if tooSlow.Stop(); err != nil {
		return err
	}
	c.workers.Go(func() { s.sendAll(stream) })
	for {
		resp, err := stream.Recv()
		if err != nil {
			return err
		}
		if !s.dispatch(resp) {
			v.proxied.Store(true)
			return errors.New("the server does not keep the ids of watches")
		}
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

// dispatch reports false if the response has an id that was never asked for.
func (s *watchStream) dispatch(resp *pb.WatchResponse) bool {
	id := resp.WatchId
	if s.sole {
		id = firstWatchID
	}
	s.mu.Lock()
	w, ours := s.watches[id], firstWatchID <= id && id < s.nextID
	answer := resp.Created && (s.pending[id] != nil || resp.Canceled && !ours)
	if answer {
		s.answer(id, resp)
	}
	s.mu.Unlock()
	switch {
	case answer:
	case resp.Created && !ours:
		return false
	case w == nil:
	case resp.Created, resp.Canceled, resp.CompactRevision != 0: // One that starts again has had a gap.
		w.stop()
		w.deliver(nil, fmt.Errorf("%w: the server ended a watch", driver.ErrUnavailable))
	case len(resp.Events) > 0:
		w.deliver(resp.Events, nil)
	}
	return true
}

// answer takes the answer to a create. The caller holds s.mu.
func (s *watchStream) answer(id int64, resp *pb.WatchResponse) {
	var err error
	if resp.Canceled {
		err = refusal(resp.CancelReason)
		s.retired = true // A stream keeps the token that it began with.
	}
	if w := s.pending[id]; w != nil {
		delete(s.pending, id)
		w.revision, w.err = resp.Header.GetRevision(), err
		close(w.created)
	} else {
		s.refusals = append(s.refusals, err)
	}
	// Which were refused shows once all the others have been answered.
	if len(s.refusals) >= len(s.pending) {
		for id, w := range s.pending {
			delete(s.pending, id)
			w.err, s.refusals = s.refusals[0], s.refusals[1:]
			close(w.created)
		}
	}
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
	if err := wait.For(ctx, w.created); err != nil {
		return err
	}
	return w.err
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

// watch returns a watch that has started. ctx bounds only the wait for that.
func (c *conn) watch(ctx context.Context, keys span, deliver func([]*mvccpb.Event, error)) (w *watch, err error) {
	err = c.do(ctx, func(v via) error {
		w = c.startWatch(v, keys.watchRequest(), deliver)
		err := w.started(ctx)
		if err != nil {
			w.stop()
		}
		if errors.Is(err, errStaleToken) {
			count := keys.request()
			count.CountOnly = true
			_, denied := send(ctx, v, pb.NewKVClient(v.cc).Range, count)
			return cmp.Or(denied, err)
		}
		return err
	})
	return w, err
}

// watchOnce calls fire at the first event that matters, or when it could miss one.
func (c *conn) watchOnce(ctx context.Context, keys span, matters func(*mvccpb.Event) bool, fire func()) error {
	watching, cancel := context.WithCancel(ctx)
	w, err := c.watch(ctx, keys, func(events []*mvccpb.Event, err error) {
		if err != nil || slices.ContainsFunc(events, matters) {
			cancel()
		}
	})
	if err != nil {
		cancel()
		return err
	}
	context.AfterFunc(watching, func() {
		fire()
		w.stop()
	})
	return nil
}
