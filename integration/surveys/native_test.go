package surveys

import (
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestALatchBehindANativeLockNamesItsHolder(t *testing.T) {
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	client, err := s.Server.ConsulClient()
	s.Must(err)
	stock, err := client.LockOpts(&api.LockOptions{Key: strings.TrimPrefix(s.Namespace, "/") + "/lead", Value: []byte("stock")})
	s.Must(err)
	s.Must(fixture.ErrOf(stock.Lock(s.Ctx.Done())))
	latch, err := coord.NewLeaderLatch(s.OpenURL(s.URL("native_locks=true")), "/lead", coord.LatchConfig{ID: "ours"})
	s.Must(err)
	defer latch.Close()

	s.AwaitLine(s.Open().Mutex("/lead"), 2)
	fixture.AwaitEqual(s.Fixture, "the head of the line", "stock", func() string {
		leader, _ := latch.LastLeader()
		return leader.ID
	})
	s.Must(stock.Unlock())
	s.Must(fixture.ErrOf(latch.Await(s.Ctx)))
	if _, fresh := latch.LastLeader(); !fresh {
		t.Error("the leader is not fresh")
	}
}
