package core

import (
	"context"
	"sync"
	"time"

	"github.com/coord/coord/driver"
)

const (
	// fewRequests is how many requests may be in flight before calls begin to gather.
	fewRequests = 4
	// manyRequests is how many may be in flight while there are full batches to send.
	manyRequests = 16
	// maxBatch bounds the calls in a batch, whatever the driver allows.
	maxBatch = 128
	// batchRoom is the weight of a full batch.
	batchRoom = 1 << 20
	// stalled is how long calls wait for requests of which none is answered.
	stalled = 100 * time.Millisecond
)

// A batcher lets the joins and leaves of a lease share requests. A call goes at once unless a few
// requests are in flight. A batch is what has gathered when one of those is answered.
//
// It takes calls only from lines that have a single ticket. So no two of its calls have the same path.
type batcher struct {
	lease *lease

	mu            sync.Mutex
	leaves, joins []*lineCall // that wait, oldest first
	weight        int         // of those
	inFlight      int         // the slots of this era that are taken
	era           slot        // rises when the requests in flight have stalled
	starting      bool        // a new sender has yet to take its first batch
	stall         *time.Timer // nil until a call has had to wait
}

// A slot is the right to have one request in flight. Its value is the era in which it was given.
type slot uint64

// A lineCall is a join or a leave in a batcher.
type lineCall struct {
	driver.LineCall
	weight int
	// caller is nil for a leave. A join is not sent once it has ended.
	caller context.Context
	// answer is called once, under no lock, unless the session is closed first. It must not block.
	answer func(made driver.Entry, line []driver.Entry, err error)
}

// weigh returns the share of batchRoom that a call takes, or zero if it must be sent alone.
func (b *batcher) weigh(call driver.LineCall) int {
	limit := min(b.lease.port.BatchLimit(call), maxBatch)
	if limit < 2 {
		return 0
	}
	return batchRoom / limit
}

// takeSlot reports whether a call may go at once. If so, a call of freeSlot must follow.
func (b *batcher) takeSlot() (slot, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.weight > 0 || b.inFlight >= fewRequests {
		return 0, false
	}
	b.inFlight++
	return b.era, true
}

func (b *batcher) freeSlot(s slot) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s == b.era {
		b.inFlight--
		b.steer()
	}
}

// add has a call sent as soon as a slot is free.
func (b *batcher) add(c *lineCall) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.Join != nil {
		b.joins = append(b.joins, c)
	} else {
		b.leaves = append(b.leaves, c)
	}
	first := b.weight == 0
	b.weight += c.weight
	if b.steer(); first && !b.starting {
		b.watchForStall()
	}
}

// steer starts a sender if the calls that wait may go. The caller holds b.mu.
func (b *batcher) steer() {
	limit := fewRequests
	if b.weight >= batchRoom { // To wait would not make the batch any larger.
		limit = manyRequests
	}
	if s := b.era; b.weight > 0 && b.inFlight < limit && !b.starting && b.lease.s.spawn(func() { b.keepSending(s) }) {
		b.inFlight++
		b.starting = true
	}
}

// watchForStall sees to it that a few requests which hang do not hold up all others. The caller holds b.mu.
func (b *batcher) watchForStall() {
	if patience := b.lease.patience(stalled); b.stall == nil {
		b.stall = time.AfterFunc(patience, b.onStall)
	} else {
		b.stall.Reset(patience)
	}
}

func (b *batcher) onStall() {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.starting:
		b.watchForStall()
	case b.weight > 0:
		b.era, b.inFlight = b.era+1, 0
		b.steer()
	}
}

// keepSending is a sender. It sends one batch after another, while there are calls that may go.
func (b *batcher) keepSending(s slot) {
	b.mu.Lock()
	b.starting = false
	for s == b.era {
		if b.weight == 0 || b.weight < batchRoom && b.inFlight > fewRequests {
			b.inFlight--
			break
		}
		calls, unwanted := b.gather()
		if b.steer(); b.weight > 0 {
			b.watchForStall()
		}
		b.mu.Unlock()

		for _, c := range unwanted {
			c.answer(driver.Entry{}, nil, errNotSent)
		}
		b.lease.send(calls)

		b.mu.Lock()
		if s != b.era && b.weight > 0 { // The server is slow, not stalled, so more requests would only make it slower.
			b.watchForStall()
		}
	}
	b.mu.Unlock()
}

// gather takes the next batch, and the joins on the way that nobody wants any more. Leaves
// go first, since others may wait for them. The caller holds b.mu.
func (b *batcher) gather() (calls, unwanted []*lineCall) {
	room := batchRoom
	calls = make([]*lineCall, 0, min(len(b.leaves)+len(b.joins), maxBatch))
	for len(b.leaves) > 0 && b.leaves[0].weight <= room {
		c := pop(&b.leaves)
		calls, room = append(calls, c), room-c.weight
	}
	for len(b.joins) > 0 && b.joins[0].weight <= room {
		if c := pop(&b.joins); c.caller.Err() != nil || b.lease.ctx.Err() != nil {
			unwanted = append(unwanted, c)
			b.weight -= c.weight
		} else {
			calls, room = append(calls, c), room-c.weight
		}
	}
	b.weight -= batchRoom - room
	return calls, unwanted
}

func pop(queue *[]*lineCall) *lineCall {
	first := (*queue)[0]
	(*queue)[0], *queue = nil, (*queue)[1:]
	return first
}
