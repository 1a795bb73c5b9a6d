package move_test

import (
	"context"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/recipes/presence"
	"github.com/coord/coord/rig/fixture"
)

// A wrapping driver puts a wrapper of its own around each lease, as a tracer would.
type wrapping struct{ driver.Driver }

func (w wrapping) Connect(cfg driver.Config) (driver.Conn, error) {
	conn, err := w.Driver.Connect(cfg)
	return storeConn{conn, func(l driver.Lease) driver.Lease { return wrapped{l} }}, err
}

type wrapped struct{ driver.Lease }

func (w wrapped) Unwrap() driver.Lease { return w.Lease }

func TestAWrapperOfAMoveFindsOnlyRealAbilities(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		conn, err := s.move().Driver().Connect(driver.Config{})
		s.Must(err)
		defer conn.Close()
		l, err := conn.OpenLease(s.Ctx, func(error) {})
		s.Must(err)
		defer l.Close(s.Ctx)
		if as[driver.Nodes](l) == nil || as[driver.NativeLocker](l) != nil || as[driver.Mover](l) != nil {
			s.Error("want nodes, and neither a native lock nor a way to write the signpost")
		}
	})
}

func TestAPresenceFencesWritesThroughAMove(t *testing.T) {
	for name, open := range map[string]func(*scene) (coord.Session, error){
		"URL":           func(s *scene) (coord.Session, error) { return coord.Open(s.Ctx, s.pair()) },
		"Driver":        func(s *scene) (coord.Session, error) { return coord.OpenDriver(s.Ctx, s.move().Driver()) },
		"WrappedDriver": func(s *scene) (coord.Session, error) { return coord.OpenDriver(s.Ctx, wrapping{s.move().Driver()}) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(s *scene) {
				s.start()
				session, err := open(s)
				s.Must(err)
				defer session.Close()
				s.age(session)
				node, err := presence.Keep(s.Ctx, session, "/p", nil)
				s.Must(err)
				defer node.Close()
				write := func(ctx context.Context, hold coord.Hold, data string) error {
					return fixture.ErrOf(session.Nodes().Set(ctx, "/n", []byte(data), coord.IfHeld(hold)))
				}
				s.create(session, "/n", "")
				before, err := node.Await(s.Ctx)
				s.Must(err)
				s.Must(write(s.Ctx, before, "on FROM"))

				s.switchPromptly()
				after, err := node.Await(s.Ctx)
				s.Must(err)
				if copied := s.get(session, "/n"); string(copied.Data) != "on FROM" || after.Token() <= before.Token() {
					s.Errorf("the copy has %q, and the token %d follows %d", copied.Data, after.Token(), before.Token())
				}
				s.Must(write(s.Ctx, after, "on TO"))
				s.wantText(write(s.Ctx, before, "stale"), coord.ErrLost)
				s.Must(session.Nodes().Delete(s.Ctx, "/p", coord.IfHeld(after)))
				s.wantText(write(s.Ctx, after, "stale"), coord.ErrLost)
				if data := s.get(session, "/n").Data; string(data) != "on TO" {
					s.Errorf("the node has %q", data)
				}
			})
		})
	}
}
