package conformance

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/conformance/faultproxy"
)

// A route is the way to one server: a proxy, or a pretence of one.
type route interface {
	Delay(time.Duration)
	Drop(faultproxy.Direction)
	Reset()
	Refuse()
	LoseReply(applied func() bool)
	Strand() (deliver func())
	Heal()
	Stats() faultproxy.Stats
}

// A link is one client's network. Its faults are those of a [faultproxy.Proxy],
// struck on the routes to all servers.
type link struct {
	e       *env
	owner   string
	hosts   []string
	routes  []route
	pretend *pretendRoute // nil for a backend that uses TCP
	faulty  atomic.Bool
}

func (e *env) newLink(owner string) *link {
	if len(e.h.Addrs) == 0 {
		pretend := newPretendRoute()
		return &link{e: e, owner: owner, hosts: e.h.Config.Hosts, routes: []route{pretend}, pretend: pretend}
	}
	l := &link{e: e, owner: owner}
	for _, addr := range e.h.Addrs {
		proxy, err := faultproxy.New(addr)
		e.must(err, "starting a proxy")
		e.cleanup(proxy.Close)
		l.hosts, l.routes = append(l.hosts, proxy.Addr()), append(l.routes, proxy)
	}
	return l
}

// directLink returns a link that has no faults to strike.
func (e *env) directLink(owner string) *link {
	if len(e.h.Addrs) == 0 {
		return &link{e: e, owner: owner, hosts: e.h.Config.Hosts}
	}
	return &link{e: e, owner: owner, hosts: e.h.Addrs}
}

func (l *link) strike(fault string, f func(route)) {
	if len(l.routes) == 0 {
		l.e.errorf("%s has no proxy, so it cannot have this fault: %s", l.owner, fault)
	}
	l.faulty.Store(true)
	l.e.logf("%s: network %s", l.owner, fault)
	for _, r := range l.routes {
		f(r)
	}
}

func (l *link) delay(oneWay time.Duration) {
	l.strike("takes "+oneWay.String()+" each way", func(r route) { r.Delay(oneWay) })
}

func (l *link) drop(d faultproxy.Direction) {
	what := map[faultproxy.Direction]string{faultproxy.Requests: "requests", faultproxy.Replies: "replies", faultproxy.Both: "everything"}
	l.strike("drops "+what[d], func(r route) { r.Drop(d) })
}

func (l *link) reset() { l.strike("resets its connections", route.Reset) }

func (l *link) refuse() { l.strike("refuses connections", route.Refuse) }

func (l *link) heal() {
	if l.faulty.Load() {
		l.strike("heals", route.Heal)
	}
}

// loseReply resets the connections in place of the first reply that comes once
// applied reports true, and then closes the channel. applied should ask the
// witness, and may use the env as the case does.
func (l *link) loseReply(applied func() bool) (lost <-chan struct{}) {
	e := l.e
	e.witness()
	done := make(chan struct{})
	announce := sync.OnceFunc(func() {
		e.logf("%s: network loses a reply", l.owner)
		close(done)
	})
	ask := func() bool {
		answer := make(chan bool, 1)
		select {
		case <-done: // on another route
			return false
		case <-e.ctx.Done():
			return false
		default:
			e.spawn(func() { answer <- applied() })
		}
		select {
		case yes := <-answer:
			if yes {
				announce()
			}
			return yes
		case <-e.ctx.Done():
			return false
		}
	}
	l.strike("is set to lose a reply", func(r route) { r.LoseReply(ask) })
	return done
}

// strand follows drop(faultproxy.Requests). It waits for a request to be held,
// cuts the client off from it and heals. The request arrives with deliver.
func (l *link) strand() (deliver func()) {
	l.e.eventually(l.owner+" to send a request", func() bool { return l.stats().HeldBytes > 0 })
	l.e.sleep(l.e.timeout / 40) // It may come in pieces, or behind a renewal.
	var deliveries []func()
	l.strike("strands its requests", func(r route) { deliveries = append(deliveries, r.Strand()) })
	l.heal()
	return func() {
		l.e.logf("%s: network delivers the stranded requests", l.owner)
		for _, deliver := range deliveries {
			deliver()
		}
	}
}

// stats sums the routes' open connections and held bytes.
func (l *link) stats() (sum faultproxy.Stats) {
	for _, r := range l.routes {
		stats := r.Stats()
		sum.Open += stats.Open
		sum.HeldBytes += stats.HeldBytes
	}
	return sum
}
