//go:build unix

package moves

import (
	"context"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/move"
	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/recipes/rwlock"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// Each of these calls gives a driver an entry, which must have the driver's own token again.
func TestEveryAbilityWorksWithRaisedTokens(t *testing.T) {
	fromEachKind(t, func(s *scene) {
		const base = 1 << 40
		url := s.URL()
		if s.Server.Kind() == testserver.Consul {
			url = s.URL("native_locks=true")
		}
		s.Must(fixture.ErrOf(move.RaiseTokens(s.Ctx, move.Side{URL: url}, base)))
		a, b := s.OpenURL(url), s.OpenURL(url)
		rw, err := rwlock.New(a, "/rw")
		s.Must(err)
		writer, err := rw.Writer().Lock(s.Ctx)
		s.Must(err)
		next := make(chan coord.Hold, 1)
		s.Go(func() {
			if hold, err := b.Mutex("/rw").Lock(s.Ctx); err == nil {
				next <- hold
			}
		})
		s.AwaitLine(a.Mutex("/rw"), 2)
		reader, err := rw.Reader().Lock(writer.Context())
		s.Must(err)
		s.Must(writer.Release())
		if line := s.AwaitLine(a.Mutex("/rw"), 2); line[0].Token <= line[1].Token || line[1].Token <= base || reader.Token() != writer.Token() {
			s.Fatalf("after a downgrade from %d to %d the line is %v", writer.Token(), reader.Token(), line)
		}

		var txn coord.Txn
		txn.Create("/fenced", nil)
		s.Must(fixture.ErrOf(a.Nodes().Transact(s.Ctx, txn, coord.IfHeld(reader))))
		s.Must(a.Nodes().Delete(s.Ctx, "/fenced", coord.IfHeld(reader)))
		s.Must(reader.Release())

		hold := fixture.Receive(s.Fixture, next, "the next holder")
		s.Must(fixture.ErrOf(revoke.Request(s.Ctx, a, "/rw")))
		s.Must(revoke.Await(s.Ctx, hold))
		s.Must(a.Evict(s.Ctx, "/rw", hold.Token()))
		fixture.Receive(s.Fixture, hold.Context().Done(), "the evicted hold's end")
		s.Must(a.Mutex("/rw").Do(s.Ctx, func(context.Context, coord.Hold) error { return nil }))
	})
}
