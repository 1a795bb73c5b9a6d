package roundtrips

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

const (
	longPath = "/long"
	// crowdBehind is enough for the drivers to prefer reads of single entries to a listing.
	crowdBehind = 1200
)

// A longLine has one entry of the asker's, with others ahead and a crowd behind.
type longLine struct {
	*fixture.Fixture
	asker, others driver.Lease
	proxy         *faultproxy.Proxy // the asker's
	own           driver.Entry
	made          int
}

func nearTheHeadOfALongLine(t *testing.T, server *testserver.Server) {
	l := &longLine{Fixture: fixture.New(t, server, 2*time.Minute), proxy: fixture.Proxy(t, server.Addr())}
	l.asker, l.others = l.OpenLease(l.proxy.Addr(), 2*time.Minute), l.OpenLease(server.Addr(), 2*time.Minute)
	many, few := l.add(l.others, 70), l.add(l.others, 10) // A Consul transaction can read 64.
	l.own = l.add(l.asker, 1)[0]
	l.add(l.others, crowdBehind)
	listing := l.cost(func() { l.Must(fixture.ErrOf(l.asker.List(l.Ctx, longPath, 0))) })

	l.remove(few[0])
	cost := l.cost(func() { l.wantLeft(l.ask(few), few[:1]) })
	if t.Logf("a question moves %d bytes, and a listing %d", cost, listing); cost > listing/5 {
		t.Error("a question near the head costs as much as the line is long")
	}

	l.remove(many[2:68]...)
	l.wantLeft(l.ask(many), many[2:68])

	// Consul's query blocks on the first entry alone.
	answer := l.ask(few[1:])
	l.remove(few[1])
	l.wantLeft(answer, few[1:2])
	answer = l.ask(few[2:])
	l.remove(few[5])
	l.wantLeft(answer, few[5:6])
	answer = l.ask(few[6:])
	l.Must(l.asker.Leave(l.Ctx, longPath, l.own))
	l.wantLeft(answer, []driver.Entry{l.own})
}

// add returns new entries, in line order.
func (l *longLine) add(lease driver.Lease, n int) []driver.Entry {
	entries := make([]driver.Entry, n)
	var group errgroup.Group
	group.SetLimit(32)
	for i := range entries {
		l.made++
		req := driver.JoinRequest{ID: fmt.Sprintf("00000000-0000-4000-8000-%012d", l.made), Kind: driver.Lock}
		group.Go(func() (err error) {
			entries[i], err = lease.(driver.Adder).Add(l.Ctx, longPath, req)
			return err
		})
	}
	l.Must(group.Wait())
	slices.SortFunc(entries, func(a, b driver.Entry) int { return cmp.Compare(a.Token, b.Token) })
	return entries
}

func (l *longLine) remove(entries ...driver.Entry) {
	for _, e := range entries {
		l.Must(l.others.Leave(l.Ctx, longPath, e))
	}
}

// ask follows some entries and the asker's own, and sends the names of those that have left.
func (l *longLine) ask(ahead []driver.Entry) <-chan []string {
	answer := make(chan []string, 1)
	l.Go(func() {
		left, err := l.asker.AwaitLeave(l.Ctx, longPath, append(slices.Clone(ahead), l.own))
		if err != nil {
			l.Error(err)
		}
		answer <- namesOf(left)
	})
	return answer
}

func (l *longLine) wantLeft(answer <-chan []string, want []driver.Entry) {
	l.Helper()
	if got := fixture.Receive(l.Fixture, answer, "an answer"); !slices.Equal(got, namesOf(want)) {
		l.Fatalf("%q have left, want %q", got, namesOf(want))
	}
}

func namesOf(entries []driver.Entry) (names []string) {
	for _, e := range entries {
		names = append(names, e.Name)
	}
	return names
}

// cost returns the bytes that the asker moves during some work.
func (l *longLine) cost(work func()) int64 {
	before := l.proxy.Stats()
	work()
	after := l.proxy.Stats()
	return after.RequestBytes + after.ReplyBytes - before.RequestBytes - before.ReplyBytes
}
