package nodes

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/group"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// The test is not parallel, since its members keep the processor busy.
func TestDeleteTreeEndsAboveMembersThatRejoin(t *testing.T) {
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		f := fixture.New(t, testserver.New(t, kind, testserver.Options{}), time.Minute)
		g, err := group.New(f.Open(), "/app/group")
		f.Must(err)
		for i := range 40 {
			member, err := g.Join(f.Ctx, fmt.Sprint(i), nil)
			f.Must(err)
			defer member.Close()
		}
		// The members come back before a slower client has been round them all.
		proxy := fixture.Proxy(t, f.Server.Addr())
		proxy.Delay(2 * time.Millisecond)
		if err := f.OpenAt([]string{proxy.Addr()}).Nodes().DeleteTree(f.Ctx, "/app"); !errors.Is(err, coord.ErrNotEmpty) {
			f.Must(err)
		}
	})
}
