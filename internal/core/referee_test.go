package core_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
)

// A referee checks each grant against the server's line and the other holds.
// A claim's ID is its session's letter, and then text that no other claim has.
type referee struct {
	t      *testing.T
	server driver.Lease // with no faults
	began  time.Time

	mu        sync.Mutex
	holding   map[*core.Hold]core.Claim
	highest   map[driver.Kind]uint64 // of the tokens granted
	deleted   map[uint64]deletion    // by token
	timeline  []string
	complaint sync.Once
}

// A deletion is an operator's removal of an entry.
type deletion struct {
	at time.Time
	// blocked means that other sessions' entries were keeping it waiting. Whatever
	// tells its owner that they have left must also tell that the entry has.
	blocked bool
}

func (r *referee) note(format string, args ...any) {
	r.timeline = append(r.timeline, fmt.Sprintf("%8v ", time.Since(r.began))+fmt.Sprintf(format, args...))
}

func (r *referee) fail(format string, args ...any) {
	r.complaint.Do(func() {
		r.note(format, args...)
		r.t.Errorf("%s\nline: %s\n%s", fmt.Sprintf(format, args...), describe(r.line()),
			strings.Join(r.timeline[max(len(r.timeline)-30, 0):], "\n"))
	})
}

func (r *referee) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *referee) line() []driver.Entry {
	line, err := r.server.List(context.Background(), stressPath, math.MaxInt)
	if err != nil {
		r.t.Error(err)
	}
	return line
}

func describe(line []driver.Entry) string {
	var text strings.Builder
	for _, e := range line {
		fmt.Fprintf(&text, "%s(%s %d) ", e.Data, e.Kind, e.Token)
	}
	return text.String()
}

func conflict(a, b driver.Kind) bool { return a != driver.Read || b != driver.Read }

func limitOf(kind driver.Kind) int {
	if kind == driver.Permit {
		return permits
	}
	return 1
}

// blocked reports whether other sessions' entries deny line[i] its turn.
func blocked(line []driver.Entry, i int) bool {
	ahead := 0
	for _, e := range line[:i] {
		if e.Data[0] != line[i].Data[0] && conflict(e.Kind, line[i].Kind) {
			ahead++
		}
	}
	return ahead >= limitOf(line[i].Kind)
}

func (r *referee) wasDeleted(h *core.Hold) bool {
	_, deleted := r.deleted[h.Token()]
	return deleted
}

// granted judges a new hold. For a downgrade, writer is the hold that it came from.
func (r *referee) granted(c core.Claim, h, writer *core.Hold) {
	r.mu.Lock()
	defer r.mu.Unlock()
	line := r.line()
	r.note("%s is granted %s with token %d in %s", c.ID, c.Kind, h.Token(), describe(line))
	var rivals []string
	for other, claim := range r.holding {
		// A lost hold has until its deadline to stop.
		if other != writer && conflict(claim.Kind, c.Kind) && !r.wasDeleted(other) && other.Deadline().After(time.Now()) {
			rivals = append(rivals, claim.ID)
		}
	}
	own := slices.IndexFunc(line, func(e driver.Entry) bool { return string(e.Data) == c.ID })
	switch {
	case h.Err() != nil:
		return
	case r.deleted[h.Token()].blocked:
		r.fail("%s was granted on an entry that was deleted while it had to wait", c.ID)
	case r.wasDeleted(h):
		return
	case own < 0:
		r.fail("%s was granted with no entry", c.ID)
	case blocked(line, own):
		r.fail("%s was granted out of turn", c.ID)
	case len(rivals) >= limitOf(c.Kind):
		r.fail("%s was granted beside %v", c.ID, rivals)
	}
	for kind, token := range r.highest {
		if writer == nil && kind != driver.Permit && conflict(kind, c.Kind) && h.Token() <= token {
			r.fail("%s has token %d after %d", c.ID, h.Token(), token)
		}
	}
	r.holding[h] = c
	r.highest[c.Kind] = max(r.highest[c.Kind], h.Token())
}

// release judges how a hold has lasted, and releases it.
func (r *referee) release(h *core.Hold, promptly time.Duration) {
	r.locked(func() {
		if d, ok := r.deleted[h.Token()]; ok && promptly > 0 && h.Err() == nil && time.Since(d.at) > promptly {
			r.fail("token %d is held %v after its entry was deleted", h.Token(), time.Since(d.at))
		}
		r.note("token %d is released (%v)", h.Token(), h.Err())
		delete(r.holding, h)
	})
	_ = h.Release()
}

// written judges a fenced write as the server applies it.
func (r *referee) written(token uint64, write func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := write()
	if successor := max(r.highest[driver.Lock], r.highest[driver.Write]); err == nil && token < successor {
		r.fail("a write fenced by token %d was applied after the grant of %d", token, successor)
	}
	return err
}

// deleteEntry removes an entry as an operator would.
func (r *referee) deleteEntry(d *dice) {
	r.mu.Lock()
	defer r.mu.Unlock()
	line := r.line()
	if len(line) == 0 {
		return
	}
	i := d.below(len(line))
	// A downgraded hold does not show its own entry's token.
	if strings.HasSuffix(string(line[i].Data), downgraded) || r.server.Leave(context.Background(), stressPath, line[i]) != nil {
		return
	}
	after := r.line()
	ahead := slices.DeleteFunc(slices.Clone(line[:i]), func(e driver.Entry) bool {
		return !slices.ContainsFunc(after, func(still driver.Entry) bool { return still.Name == e.Name })
	})
	r.deleted[line[i].Token] = deletion{time.Now(), blocked(append(ahead, line[i]), len(ahead))}
	r.note("an operator deletes %s from %s", line[i].Data, describe(line))
}
