package postgres

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// A muteServer counts the requests on a link, and answers only when it is told to.
type muteServer struct {
	link     *link
	wire     *pgproto3.Backend
	requests atomic.Int64
}

func newMuteServer(t *testing.T, direct bool) *muteServer {
	near, far := net.Pipe()
	s := &muteServer{link: newLink(), wire: pgproto3.NewBackend(far, far)}
	s.link.socket = near
	s.link.direct.Store(direct)
	s.link.start(&pgconn.HijackedConn{Conn: near, Frontend: pgproto3.NewFrontend(near, near)})
	t.Cleanup(s.link.close)
	go func() {
		for message, err := s.wire.Receive(); err == nil; message, err = s.wire.Receive() {
			if _, ends := message.(*pgproto3.Sync); ends {
				s.requests.Add(1)
			}
		}
	}()
	return s
}

// write returns once the link has done what it can with the request.
func (s *muteServer) write(ctx context.Context, patience time.Duration) <-chan error {
	result := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		_, err := call[struct{}](ctx, s.link, "CALL p()")
		result <- err
	}()
	synctest.Wait()
	return result
}

func (s *muteServer) answer(t *testing.T) {
	s.wire.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
	if err := s.wire.Flush(); err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
}

func TestALinkSendsAheadOnlyWithoutAPooler(t *testing.T) {
	for direct, ahead := range map[bool]int64{true: maxSent, false: 1} {
		synctest.Test(t, func(t *testing.T) {
			s := newMuteServer(t, direct)
			first := s.write(t.Context(), time.Hour)
			for range 2 * maxSent {
				s.write(t.Context(), time.Hour)
			}
			before := s.requests.Load()
			s.answer(t)
			if err := <-first; err != nil || before != ahead || s.requests.Load() != ahead+1 {
				t.Errorf("%d requests were sent before the first answer (%v) and %d after, want %d before", before, err, s.requests.Load(), ahead)
			}
		})
	}
}

func TestASilentLinkLeavesInDoubtOnlyWhatItHasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newMuteServer(t, true)
		hasty, patient := s.write(t.Context(), grace/10), s.write(t.Context(), time.Minute)
		if err := <-hasty; !driverr.InDoubt(err) {
			t.Errorf("a write that was sent has failed with %v", err)
		}
		if err := <-s.write(t.Context(), grace/10); !errors.Is(err, driver.ErrUnavailable) {
			t.Errorf("a write behind one that was given up has failed with %v", err)
		}
		next := s.write(t.Context(), time.Hour)
		if err := <-patient; !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("another caller's cancel has cost a write its link: %v", err)
		}
		if err := <-next; !errors.Is(err, errUnsent) || s.requests.Load() != 2 {
			t.Errorf("the last write has failed with %v, after %d requests", err, s.requests.Load())
		}
	})
}
