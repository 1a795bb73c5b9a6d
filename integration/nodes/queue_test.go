package nodes

import (
	"fmt"
	"testing"

	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/rig/fixture"
)

// The backlog is long enough for each listing on Consul to serve several takes.
func TestConsumersInTurnKeepTheOrderOfALongQueue(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, withPostgres, newScene, func(s *scene) {
		const checked, backlog = 40, 1000
		var consumers [3]*queue.FIFO
		for i := range consumers {
			var err error
			consumers[i], err = queue.NewFIFO(s.Open(), "/q")
			s.Must(err)
		}
		for i := range checked {
			s.Must(consumers[0].Put(s.Ctx, fmt.Append(nil, i)))
		}
		var rest []string
		for i := range backlog {
			rest = append(rest, fmt.Sprintf("/q/queue-%010d", checked+i))
		}
		s.put("never taken", rest...)

		for i := range checked {
			item, err := consumers[i/2%len(consumers)].Take(s.Ctx)
			s.Must(err)
			s.want(string(item.Data), fmt.Sprint(i))
			if i%5 > 0 { // The others stay taken.
				s.Must(item.Ack(s.Ctx))
			}
		}
	})
}
