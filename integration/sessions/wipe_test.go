package sessions

import (
	"testing"
	"time"

	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestTokensAreRaisedAfterAWipe(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		f := fixture.New(t, testserver.New(t, kind, testserver.Options{}), 2*time.Minute)
		lastOf := func(locks int) (token uint64) {
			session := f.Open()
			defer session.Close()
			for range locks {
				hold := f.Lock(session, "/job")
				token = hold.Token()
				f.Must(hold.Release())
			}
			return token
		}
		highest := lastOf(100)
		f.Must(f.Server.Wipe())
		if fallen := lastOf(1); fallen >= highest {
			t.Fatalf("the wipe has not taken the tokens back: %d follows %d", fallen, highest)
		}
		f.Must(fixture.ErrOf(move.RaiseTokens(f.Ctx, move.Side{URL: f.URL()}, highest)))
		if token := lastOf(1); token <= highest {
			t.Errorf("the token %d follows %d", token, highest)
		}
	})
}
