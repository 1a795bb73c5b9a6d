package recipes

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/recipes/queue"
)

var queueCases = []stage.Case{
	{Name: "Queue/FIFO", Rule: "items come in order, each to one consumer, until acknowledged", Needs: stage.HasNodes, Run: queueFIFO},
	{Name: "Queue/Priority", Rule: "the lowest priority comes first", Needs: stage.HasNodes, Run: queuePriority},
	{Name: "Queue/Delay", Rule: "an item comes when it is due, and not before", Needs: stage.HasNodes, Run: queueDelay},
	{Name: "Queue/Order", Rule: "a take sees all that was put or put back before it, by any session", Needs: stage.HasNodes, Run: queueOrder},
	{Name: "Queue/Overlap", Rule: "takes that overlap get the first items between them", Needs: stage.HasNodes, Run: queueOverlap},
	{Name: "Queue/ForeignNodes", Rule: "a malformed item is reported and kept, and blocks nothing", Needs: stage.HasNodes, Run: queueForeignNodes},
	{Name: "Queue/LostReply", Rule: "a lost reply neither doubles nor strands an item", Needs: stage.HasNodes, Run: queueLostReply},
	{Name: "Queue/Bounded", Rule: "a batch is put once and whole, when there is room for it", Needs: stage.HasTransactor, Run: queueBounded},
	{Name: "Queue/LateRequest", Rule: "guarantee 6: a consumer that gave up leaves no lock behind", Needs: stage.HasNodes, Run: queueLateRequest},
	{Name: "Queue/DeadConsumer", Rule: "an item comes back once its consumer has been told of its loss", Needs: stage.HasNodes | stage.QuietMachine, Run: queueDeadConsumer},
}

func newFIFO(c *stage.Client) *queue.FIFO {
	q, err := queue.NewFIFO(c.Session, "/q")
	c.Env.Must(err, "making a queue")
	return q
}

func queuePut(e *stage.Env, q *queue.FIFO, items ...string) {
	for _, item := range items {
		e.Must(q.Put(e.Bounded(), []byte(item)), "putting "+item)
	}
}

type queueTake = func(context.Context) (*queue.Item, error)

func queueRequire(e *stage.Env, item *queue.Item, want string) *queue.Item {
	e.Require(string(item.Data) == want, "took the item %q, want %q", item.Data, want)
	return item
}

func queueNext(e *stage.Env, take queueTake, want string) *queue.Item {
	return queueRequire(e, mustDo(e, "taking "+want, take), want)
}

func queueDrain(e *stage.Env, take queueTake, want ...string) {
	for _, data := range want {
		e.Must(queueNext(e, take, data).Ack(e.Bounded()), "acknowledging "+data)
	}
}

func queueFIFO(e *stage.Env) {
	a, b := newFIFO(e.Open("a")), newFIFO(e.Witness())
	e.WantErr(a.Put(e.Bounded(), make([]byte, queue.MaxItemSize+1)), coord.ErrInvalid, "putting too much")
	waiter := start(e, "a consumer of an empty queue", a.Take)
	waiter.blocked()
	queuePut(e, b, "hi", "", "third")
	requireData(e, "/q/queue-0000000000", "\x00\x01\x00\x01\x01\x00\x00\x00\x02hi\x02")
	first := queueRequire(e, waiter.result(), "hi")
	awaitChildren(e, "/q-locks", "queue-0000000000")
	second := queueNext(e, a.Take, "")

	e.Must(first.Release(), "putting an item back")
	e.WantErr(first.Ack(e.Bounded()), coord.ErrReleased, "acknowledging an item that was put back")
	queueDrain(e, b.Take, "hi", "third")
	waiter = start(e, "a consumer of a queue whose item is taken", b.Take)
	waiter.blocked()
	e.Must(second.Release(), "putting an item back")
	again := queueRequire(e, waiter.result(), "")
	for range 2 {
		e.Must(again.Ack(e.Bounded()), "acknowledging")
	}
	awaitChildren(e, "/q")
	awaitChildren(e, "/q-locks")
}

func queueBounded(e *stage.Env) {
	a, consumer := e.Open("a"), newFIFO(e.Witness())
	q, err := queue.NewFIFO(a.Session, "/q", queue.WithLimit(3))
	e.Must(err, "making a queue")
	putPair := func(ctx context.Context) error { return q.PutAll(ctx, [][]byte{[]byte("x"), []byte("y")}) }
	withReplyLost(a, func() bool { return len(childrenOf(e, "/q")) > 0 }, func() {
		wantApplied(e, putPair(e.Bounded()), "putting a batch with the reply lost")
	})
	second := startWait(e, "a batch for which there is no room", putPair)
	second.blocked()
	queueDrain(e, consumer.Take, "x")
	second.result()
	awaitChildren(e, "/q", "queue-0000000001", "queue-0000000002", "queue-0000000003")
}

func queuePriority(e *stage.Env) {
	q, err := queue.NewPriority(e.Witness().Session, "/q", queue.WithLockPath("/q/locks"))
	e.Must(err, "making a queue")
	for i, priority := range []int32{5, -1, math.MaxInt32, 5, math.MinInt32, 0} {
		e.Must(q.Put(e.Bounded(), fmt.Append(nil, i), priority), "putting")
	}
	e.Require(nodeExists(e, "/q/queue-1000000050000000000") && nodeExists(e, "/q/queue-0FFFFFFFF0000000001"),
		"the names %q are not Curator's", childrenOf(e, "/q"))
	queueDrain(e, q.Take, "4", "1", "5", "0", "3", "2")
}

func newPriority(c *stage.Client) *queue.Priority {
	q, err := queue.NewPriority(c.Session, "/q")
	c.Env.Must(err, "making a queue")
	return q
}

func queueOrder(e *stage.Env) {
	far := e.Open("far")
	far.Delay(e.Timeout / 500) // News then reaches it after the producer has its answer.
	consumer, producer := newPriority(far), newPriority(e.Witness())
	e.Must(producer.Put(e.Bounded(), []byte("last"), 1), "putting")
	e.Must(queueNext(e, consumer.Take, "last").Release(), "putting an item back")
	for i := range 3 {
		urgent := fmt.Sprint("urgent ", i)
		e.Must(producer.Put(e.Bounded(), []byte(urgent), 0), "putting")
		e.Must(queueNext(e, consumer.Take, urgent).Release(), "putting an item back")
		e.Must(queueNext(e, producer.Take, urgent).Release(), "putting an item back")
		queueDrain(e, consumer.Take, urgent)
	}
	queueDrain(e, consumer.Take, "last")
}

func queueOverlap(e *stage.Env) {
	const takers, rounds = 4, 2
	shared := newFIFO(e.Open("a"))
	consumers := [takers]*queue.FIFO{shared, shared, newFIFO(e.Open("b")), newFIFO(e.Witness())}
	var items []string
	for i := range takers*rounds + 1 {
		items = append(items, fmt.Sprint(i))
	}
	queuePut(e, shared, items...)
	for want := range slices.Chunk(items[:takers*rounds], takers) {
		got := make([]string, takers)
		e.Together(takers, func(i int) { got[i] = string(mustDo(e, "taking", consumers[i].Take).Data) })
		slices.Sort(got)
		e.Require(slices.Equal(got, want), "the takes have got %q, want %q", got, want)
	}
}

func queueDelay(e *stage.Env) {
	q, err := queue.NewDelay(e.Witness().Session, "/q")
	e.Must(err, "making a queue")
	put := func(data string, due time.Time) { e.Must(q.Put(e.Bounded(), []byte(data), due), "putting "+data) }
	put("past", time.UnixMilli(0x18BCFE56800))
	awaitChildren(e, "/q", "queue-|18BCFE56800|0000000000")
	put("far", time.Now().Add(time.Hour))
	put("long ago", time.UnixMilli(0xFFFFFFFF)) // Its name sorts last.
	put("zero", time.Time{})
	queueDrain(e, q.Take, "zero", "long ago", "past")

	waiter := start(e, "a consumer", q.Take)
	waiter.blocked()
	due := time.Now().Add(e.Timeout / 5).Round(0)
	put("soon", due)
	queueRequire(e, waiter.result(), "soon")
	e.Require(!time.Now().Before(due), "the item came %v early", time.Until(due))
}

func queueForeignNodes(e *stage.Env) {
	const header = "\x00\x01\x00\x01"
	q := newFIFO(e.Witness())
	createNode(e, "/q/queue-", "junk", coord.Sequential)
	createNode(e, "/q/queue-", header+"\x02", coord.Sequential)
	createNode(e, "/q/queue-", header+"\x01\x00\x00\x00\x01a\x01\x00\x00\x00\x01b\x01\x00\x00\x00\x01c\x02", coord.Sequential)
	createNode(e, "/q/notes", "not an item")
	queuePut(e, q, "last")

	e.WantErr(stage.ErrOf(q.Take(e.Bounded())), queue.ErrMalformed, "taking a malformed item")
	queueDrain(e, q.Take, "a")
	e.Must(queueNext(e, q.Take, "b").Release(), "putting back a part of a batch")
	queueDrain(e, q.Take, "b", "c", "last")
	start(e, "a consumer of nothing but the malformed item", q.Take).blocked()
	awaitChildren(e, "/q", "notes", "queue-0000000000")
	requireData(e, "/q/queue-0000000000", "junk")
	awaitChildren(e, "/q-locks")
}

func queueLostReply(e *stage.Env) {
	a := e.Open("a")
	q := newFIFO(a)
	has := func(path string, n int) func() bool {
		return func() bool { return len(childrenOf(e, path)) == n }
	}
	withReplyLost(a, func() bool { return nodeExists(e, "/q") }, func() { queuePut(e, q, "first") })
	withReplyLost(a, has("/q", 2), func() {
		wantApplied(e, q.Put(e.Bounded(), []byte("second")), "putting with the reply lost")
	})
	var item *queue.Item
	withReplyLost(a, has("/q-locks", 1), func() { item = queueNext(e, q.Take, "first") })
	withReplyLost(a, has("/q", 1), func() { e.Must(item.Ack(e.Bounded()), "acknowledging with the reply lost") })
	item = queueNext(e, q.Take, "second")
	awaitChildren(e, "/q-locks", "queue-0000000001")
	withReplyLost(a, has("/q-locks", 0), func() { e.Must(item.Release(), "releasing with the reply lost") })
	queueDrain(e, newFIFO(e.Witness()).Take, "second")
	awaitChildren(e, "/q")
}

func queueLateRequest(e *stage.Env) {
	a, q := e.Open("a"), newFIFO(e.Witness())
	queuePut(e, q, "item")
	createNode(e, "/q-locks", "")
	sending := a.Tap.Before("Create", func() { a.Drop(faultproxy.Requests) })
	quitter := start(e, "a consumer that gives up", newFIFO(a).Take)
	stage.Receive(e, sending, "the consumer to claim the item")
	quitter.abandon()
	deliver := a.Strand()
	a.AwaitAnswer()
	e.Settle()
	deliver()
	e.Settle()
	e.Must(queueNext(e, q.Take, "item").Release(), "putting the item back")
	awaitChildren(e, "/q-locks")

	// This time the lock is made, and the consumer gives up before it learns so.
	if a.Tap.Has(port.HasNodeLocker) {
		giveUpBeforeTheReply(e, a)
	} else {
		giveUpBeforeTheRead(e, a)
	}
	a.Reset()
	a.Heal()
	queueDrain(e, q.Take, "item")
}

// giveUpBeforeTheReply lets replies through until the lock is there. A driver
// may need some of them to send its request, as when it opens a connection.
func giveUpBeforeTheReply(e *stage.Env, c *stage.Client) {
	taking, giveUp := context.WithCancel(e.Ctx)
	defer giveUp()
	withReplyLost(c, func() bool {
		locked := len(childrenOf(e, "/q-locks")) > 0
		if locked {
			giveUp()
		}
		return locked
	}, func() {
		start(e, "a consumer that gives up later", func(context.Context) (*queue.Item, error) { return newFIFO(c).Take(taking) }).fails(context.Canceled)
	})
}

// giveUpBeforeTheRead is for a driver that locks an item in one call, and reads it in the next.
func giveUpBeforeTheRead(e *stage.Env, c *stage.Client) {
	reading := c.Tap.Before("Get", c.Refuse)
	quitter := start(e, "a consumer that gives up later", newFIFO(c).Take)
	stage.Receive(e, reading, "the consumer to make its lock")
	awaitChildren(e, "/q-locks", "queue-0000000000")
	quitter.abandon()
}

func queueDeadConsumer(e *stage.Env) {
	a, q := e.OpenMortal("a"), newFIFO(e.Witness())
	queuePut(e, q, "item")
	first := queueNext(e, newFIFO(a).Take, "item")
	a.Drop(faultproxy.Both)
	second := queueNext(e, q.Take, "item")
	e.WantErr(context.Cause(first.Context()), coord.ErrLost, "the first delivery, once there is a second")
	e.Keep(ruleCreated, second.Token() > first.Token(), "the second delivery has the token %d, after %d", second.Token(), first.Token())
	a.Heal()
	e.WantErr(first.Ack(e.Bounded()), coord.ErrLost, "acknowledging a lost delivery")
	e.WantErr(first.Release(), coord.ErrLost, "releasing a lost delivery")
	awaitChildren(e, "/q", "queue-0000000000")
	e.Must(second.Ack(e.Bounded()), "acknowledging")
}
