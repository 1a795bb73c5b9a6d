package recipes

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/recipes/barrier"
	"github.com/coord/coord/recipes/presence"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/recipes/value"
)

const ruleRemade = "a recipe never writes to or deletes a node that it did not read"

var remadeCases = []stage.Case{
	{Name: "Remade/LateAck", Rule: ruleRemade, Needs: stage.HasNodes, Run: lateAck("\x00\x01\x00\x01\x01\x00\x00\x00\x03old\x02")},
	{Name: "Remade/LateAckInBatch", Rule: ruleRemade, Needs: stage.HasNodes, Run: lateAck("\x00\x01\x00\x01\x01\x00\x00\x00\x03old\x01\x00\x00\x00\x04rest\x02")},
	{Name: "Remade/Malformed", Rule: "an item is delivered, though a malformed one had its name", Needs: stage.HasNodes, Run: remadeMalformed},
	{Name: "Remade/Update", Rule: ruleRemade, Needs: stage.HasNodes, Run: remadeDuringUpdate},
	{Name: "Remade/Presence", Rule: ruleRemade, Needs: stage.HasNodes, Run: remadePresence},
	{Name: "Remade/Round", Rule: ruleRemade, Needs: stage.HasNodes, Run: remadeRound},
}

// lateAck has a new item take the name of one that is being handled.
func lateAck(stored string) func(*stage.Env) {
	return func(e *stage.Env) {
		consumer, producer := newFIFO(e.Open("consumer")), newFIFO(e.Witness())
		createNode(e, "/q/queue-", stored, coord.Sequential)
		item := queueNext(e, consumer.Take, "old")
		deleteTree(e, "/q")
		queuePut(e, producer, "first", "second")
		e.Must(item.Ack(e.Bounded()), "acknowledging an item that was deleted")
		queueDrain(e, consumer.Take, "first", "second")
	}
}

func remadeMalformed(e *stage.Env) {
	consumer, producer := newFIFO(e.Open("consumer")), newFIFO(e.Witness())
	for range 2 {
		createNode(e, "/q/queue-", "junk", coord.Sequential)
		e.WantErr(stage.ErrOf(consumer.Take(e.Bounded())), queue.ErrMalformed, "taking a malformed item")
	}
	deleteTree(e, "/q")
	queuePut(e, producer, "first", "second", "third")
	queueDrain(e, consumer.Take, "first", "second", "third")

	createNode(e, "/q/queue-", "junk", coord.Sequential)
	e.WantErr(stage.ErrOf(consumer.Take(e.Bounded())), queue.ErrMalformed, "taking a malformed item")
	waiter := start(e, "a consumer of nothing but the malformed item", consumer.Take)
	waiter.blocked()
	setNode(e, "/q/queue-0000000003", "\x00\x01\x00\x01\x01\x00\x00\x00\x08repaired\x02")
	queueRequire(e, waiter.result(), "repaired")
}

func remadeDuringUpdate(e *stage.Env) {
	createNode(e, "/v", "old")
	v, err := value.New(e.Open("writer").Session, "/v")
	e.Must(err, "making a value")
	remake := sync.OnceFunc(func() {
		deleteTree(e, "/v")
		createNode(e, "/v", "new")
	})
	_, err = v.Update(e.Bounded(), func(now []byte) ([]byte, error) {
		remake()
		return append(now, "+1"...), nil
	})
	e.Must(err, "updating")
	requireData(e, "/v", "new+1")
}

// remadePresence keeps the owner from hearing that its node has gone.
func remadePresence(e *stage.Env) {
	c := e.Open("owner")
	c.Tap.Intercept("WatchNode", stage.Hang)
	node, err := presence.Keep(e.Bounded(), c.Session, "/p", []byte("old"))
	e.Must(err, "keeping a node")
	defer node.Close()
	hold := mustDo(e, "awaiting the node", node.Await)
	deleteTree(e, "/p")
	createNode(e, "/p", "new", coord.Ephemeral)

	setting := startWait(e, "setting the data", func(ctx context.Context) error { return node.SetData(ctx, []byte("stale")) })
	e.Eventually("the hold to end, or the write to be applied", func() bool { return hold.Err() != nil || dataOf(e, "/p") != "new" })
	requireData(e, "/p", "new")
	setting.abandon()
}

// remadeRound opens a new round after a newcomer has listed the barrier and found the last one deserted.
func remadeRound(e *stage.Env) {
	createNode(e, "/b/ready", "")
	c := e.Open("newcomer")
	b, err := barrier.NewDouble(c.Session, "/b", 3)
	e.Must(err, "making a barrier")
	var struck atomic.Bool
	for _, method := range []string{"Get", "Delete"} {
		c.Tap.Intercept(method, func(context.Context) error {
			if !struck.Swap(true) {
				deleteTree(e, "/b/ready")
				createNode(e, "/b/member", "", coord.Ephemeral)
				createNode(e, "/b/ready", "")
			}
			return nil
		})
	}
	mustDo(e, "entering a barrier that is open", b.Enter)
}
