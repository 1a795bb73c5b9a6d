package zookeeper

import (
	"context"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A ZooKeeper session has one connection, so a renewal waits for all that was sent
// before it, and for the replies to that.
//
// The test is not parallel, since its calls must all be sent before the next renewal is.
func TestZooKeeperRenewalFindsFewBytesAheadOfIt(t *testing.T) {
	const nodeSize, limit = 256 << 10, 1<<20 + 64<<10
	data := make([]byte, nodeSize)
	server := testserver.New(t, testserver.ZooKeeper, testserver.Options{})
	for name, use := range map[string]func(context.Context, coord.Nodes, int){
		"writes": func(ctx context.Context, n coord.Nodes, i int) { _, _ = n.Create(ctx, fmt.Sprint("/n", i), data) },
		"reads":  func(ctx context.Context, n coord.Nodes, _ int) { _, _ = n.Get(ctx, "/full") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, proxy := fixture.New(t, server, time.Minute), fixture.Proxy(t, server.Addr())
			var mu sync.Mutex
			unanswered, counting := 0, false
			ahead := make(chan int, 1)
			tap := fixture.ZooKeeperTap(func(conn net.Conn, op fixture.Op, frame []byte) (int, error) {
				mu.Lock()
				switch renewal := op == fixture.OpSync && string(frame[16:]) == "/zookeeper"; {
				case !counting:
				case renewal && unanswered >= nodeSize:
					counting = false
					ahead <- unanswered
				case op == fixture.OpGetData:
					unanswered += nodeSize
				default:
					unanswered += len(frame)
				}
				mu.Unlock()
				return conn.Write(frame)
			})
			session := f.OpenTapped(proxy.Addr(), tap)
			defer proxy.Heal()
			f.Must(fixture.ErrOf(session.Nodes().Create(f.Ctx, "/full", data)))

			mu.Lock()
			proxy.Drop(faultproxy.Replies)
			counting = true
			mu.Unlock()
			for i := range 24 {
				f.Go(func() { use(f.Ctx, session.Nodes(), i) })
			}
			if bytes := fixture.Receive(f, ahead, "a renewal"); bytes > limit {
				t.Errorf("a renewal waits for %d bytes, want %d at most", bytes, limit)
			}
		})
	}
}
