package faultproxy_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/coord/coord/conformance/faultproxy"
)

const (
	patience = 30 * time.Second
	moment   = 50 * time.Millisecond // for something wrong to happen in
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is a proxy in front of a listener, whose ends the test works by hand.
type rig struct {
	*faultproxy.Proxy
	t        *testing.T
	listener net.Listener
}

func newRig(t *testing.T) rig {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	proxy, err := faultproxy.New(listener.Addr().String())
	must(t, err)
	t.Cleanup(proxy.Close)
	return rig{proxy, t, listener}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type end struct {
	net.Conn
	t *testing.T
}

func (r rig) own(conn net.Conn, err error) end {
	r.t.Helper()
	must(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	return end{conn, r.t}
}

func (r rig) connect() (client, server end) {
	return r.own(net.Dial("tcp", r.Addr())), r.own(r.listener.Accept())
}

func (r rig) await(what string, holds func(faultproxy.Stats) bool) {
	r.t.Helper()
	for start := time.Now(); !holds(r.Stats()); time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			r.t.Fatalf("still waiting for %s: %+v", what, r.Stats())
		}
	}
}

// requireRefused accepts a reset during the dial or after it.
func (r rig) requireRefused() {
	r.t.Helper()
	if conn, err := net.Dial("tcp", r.Addr()); err == nil {
		r.own(conn, nil).expectEnd()
	}
}

func (e end) send(text string) {
	e.t.Helper()
	_, err := io.WriteString(e, text)
	must(e.t, err)
}

func (e end) read(n int, within time.Duration) (string, error) {
	_ = e.SetReadDeadline(time.Now().Add(within))
	buf := make([]byte, n)
	n, err := io.ReadFull(e, buf)
	return string(buf[:n]), err
}

func (e end) expect(want string) {
	e.t.Helper()
	if got, err := e.read(len(want), patience); got != want {
		e.t.Fatalf("read %.20q and %v, want %.20q", got, err, want)
	}
}

func (e end) expectSilence() {
	e.t.Helper()
	if got, err := e.read(1, moment); !errors.Is(err, os.ErrDeadlineExceeded) {
		e.t.Fatalf("read %q and %v, want silence", got, err)
	}
}

func (e end) expectEnd() {
	e.t.Helper()
	if got, err := e.read(1, patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		e.t.Fatalf("read %q and %v, want the end of the connection", got, err)
	}
}

func TestForwardsAndCounts(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	for range 3 {
		client.send("ping")
		server.expect("ping")
		server.send("pong!")
		client.expect("pong!")
	}
	want := faultproxy.Stats{Accepted: 1, Open: 1, RequestBytes: 12, ReplyBytes: 15, RoundTrips: 3}
	if got := r.Stats(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	must(t, client.Close())
	server.expectEnd()
	r.await("the connection to close", func(s faultproxy.Stats) bool { return s.Open == 0 })
}

func TestDelayKeepsALongStreamWhole(t *testing.T) {
	r := newRig(t)
	r.Delay(time.Millisecond)
	client, server := r.connect()
	data := bytes.Repeat([]byte(rand.Text()), 1<<19) // more than the proxy holds
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() { _, _ = client.Write(data) })
	server.expect(string(data))
}

func TestDelayAppliesEachWay(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	for _, delay := range []time.Duration{time.Millisecond, 30 * time.Millisecond} {
		r.Delay(delay)
		for from, to := range map[end]end{client: server, server: client} {
			start := time.Now()
			from.send("x")
			to.expect("x")
			if took := time.Since(start); took < delay {
				t.Errorf("a byte took %v with a delay of %v", took, delay)
			}
		}
	}
}

func TestDropSilencesOneDirectionUntilHeal(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.Drop(faultproxy.Replies)
	client.send("request")
	server.expect("request")
	server.send("reply")
	client.expectSilence()
	r.Heal()
	client.expect("reply")

	r.Drop(faultproxy.Requests)
	client.send("last words")
	must(t, client.Close())
	server.expectSilence()
	r.Heal()
	server.expect("last words")
	server.expectEnd()
}

func TestResetDiscardsWhatIsOnItsWay(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.Drop(faultproxy.Both)
	client.send("lost")
	r.await("the request", func(s faultproxy.Stats) bool { return s.HeldBytes == 4 })
	r.Reset()
	r.Heal()
	client.expectEnd()
	server.expectEnd()
}

func TestRefuseLastsUntilHeal(t *testing.T) {
	r := newRig(t)
	client, _ := r.connect()
	r.Refuse()
	client.expectEnd()
	r.requireRefused()
	r.Heal()
	client, server := r.connect()
	client.send("back")
	server.expect("back")
}

func TestServerThatIsDownIsRefusal(t *testing.T) {
	r := newRig(t)
	must(t, r.listener.Close())
	r.requireRefused()
}

func TestLoseReplyStrikesOnceTheRequestIsApplied(t *testing.T) {
	r := newRig(t)
	var applied atomic.Bool
	r.LoseReply(applied.Load)
	client, server := r.connect()
	server.send("read")
	client.expect("read")
	applied.Store(true)
	server.send("written")
	client.expectEnd()

	client, server = r.connect()
	server.send("next")
	client.expect("next")
}

func TestStrandedRequestArrivesAfterItsConnectionClosed(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.Drop(faultproxy.Requests)
	client.send("late")
	r.await("the request", func(s faultproxy.Stats) bool { return s.HeldBytes == 4 })
	deliver := r.Strand()
	r.Heal()
	client.expectEnd()

	retry, other := r.connect()
	retry.send("retry")
	other.expect("retry")
	r.Reset()
	server.expectSilence()
	deliver()
	server.expect("late")
	server.expectSilence()
	r.Close()
	server.expectEnd()
}

func TestNewRefusesAnAddressWithoutAPort(t *testing.T) {
	if _, err := faultproxy.New("localhost"); err == nil {
		t.Error("New has succeeded")
	}
}
