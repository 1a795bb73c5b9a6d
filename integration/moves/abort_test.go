//go:build unix

package moves

import (
	"slices"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/stepper"
	"github.com/coord/coord/rig/testserver"
)

func TestAbortDeletesOnlyTheCopies(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, append(testserver.Kinds(), testserver.Postgres), func(t *testing.T, kind testserver.Kind) {
		s := between(t, testserver.Etcd, kind)
		plain := s.Open()
		s.create(plain, "/conf/rate", "42")
		s.create(plain, "/empty", "")
		s.Must(plain.Close())
		other, _ := driver.As[driver.Nodes](s.to.OpenLease(s.to.Server.Addr(), time.Minute))
		for _, failAt := range []string{"before FROM stopping", "before FROM moved"} { // with the manifest, and with the seal
			s.start()
			failing := &stepper.Stepper{At: func(step string) error {
				if step == failAt {
					return driver.ErrRefused
				}
				return nil
			}}
			s.WantErr(fixture.ErrOf(failing.Move(s.URL(longTimeout), s.to.URL(longTimeout)).Switch(s.Ctx, move.Options{})), coord.ErrRefused)
			s.Must(fixture.ErrOf(other.Get(s.Ctx, "/conf/rate")))
			s.Must(fixture.ErrOf(other.Create(s.Ctx, "/orders", driver.CreateRequest{Data: []byte("theirs")})))

			s.Must(s.move().Abort(s.Ctx))
			left, err := other.Children(s.Ctx, "/")
			if s.Must(err); !slices.Equal(left, []string{"orders"}) {
				t.Fatalf("after a switch that failed %s, TO has %q", failAt, left)
			}
			s.Must(other.Delete(s.Ctx, "/orders", driver.Condition{Version: driver.AnyVersion}))
		}
	})
}
