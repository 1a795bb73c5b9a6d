package postgres

import (
	"context"
	"testing"
	"time"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A handOff is a scene in which a waiter has asked about the holder's entry and its own.
type handOff struct {
	scene
	proxy     *faultproxy.Proxy // the waiter's
	holder    driver.Lease
	held, own driver.Entry
	report    func() []driver.Entry
}

func newHandOff(t *testing.T, server *testserver.Server) handOff {
	h := handOff{scene: newScene(t, server), proxy: fixture.Proxy(t, server.Addr())}
	h.holder = h.OpenLease(server.Addr(), time.Hour)
	h.sql("DELETE FROM coord.entries")
	waiter := h.OpenLease(h.proxy.Addr(), time.Hour)
	h.held, h.own = h.join(h.holder, "/job", ""), h.join(waiter, "/job", "")
	var left []driver.Entry
	await := h.start(func() (err error) {
		left, err = waiter.AwaitLeave(h.Ctx, "/job", []driver.Entry{h.held, h.own})
		return err
	})
	h.report = func() []driver.Entry {
		await()
		return left
	}
	h.Eventually("the waiter to ask", func() bool { return h.count("SELECT count(*) FROM coord.entries WHERE askers <> '{}'") == 1 })
	return h
}

func (h handOff) release() { h.Must(h.holder.Leave(h.Ctx, "/job", h.held)) }

func TestAHandOff(t *testing.T) {
	t.Parallel()
	server := testserver.New(t, testserver.Postgres, testserver.Options{})
	t.Run("needs no request of the waiter", func(t *testing.T) {
		h := newHandOff(t, server)
		h.proxy.Drop(faultproxy.Requests)
		defer h.proxy.Heal()
		h.release()
		h.wantLeft(h.report(), h.held)
	})
	t.Run("cannot be forged", func(t *testing.T) {
		h := newHandOff(t, server)
		h.sql(`SELECT pg_notify(coord.channel(salt, coord.inbox(lease)), concat_ws(' ', 'left', $1::bigint, encode(path, 'hex'), rest))
			FROM coord.state, coord.entries, unnest(ARRAY[token || ' ' || repeat('0', 32), token || ' ', NULL]) rest WHERE token = $2`, int64(h.held.Token), int64(h.own.Token))
		h.sql("DELETE FROM coord.entries WHERE token = $1", int64(h.own.Token))
		h.wantLeft(h.report(), h.own)
	})
	t.Run("notices that the waiter's entry has gone unannounced", func(t *testing.T) {
		h := newHandOff(t, server)
		h.sql("SET session_replication_role = replica; DELETE FROM coord.entries WHERE askers = '{}'")
		h.release()
		h.wantLeft(h.report(), h.held, h.own)
	})
	t.Run("outlasts a dump that lacks the ask", func(t *testing.T) {
		h := newHandOff(t, server)
		h.sql(`SET coord.fast_path = on; UPDATE coord.entries SET askers = '{}';
			WITH dump AS (DELETE FROM coord.state RETURNING *) INSERT INTO coord.state SELECT * FROM dump`)
		h.release()
		h.wantLeft(h.report(), h.held)
	})
}

func TestALineIsNoLongerAnnouncedOnceNobodyWatchesIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	watching, stop := context.WithCancel(s.Ctx)
	defer stop()
	s.Must(fixture.ErrOf(s.OpenLease(s.Server.Addr(), time.Hour).WatchLine(watching, "/job")))
	asked := func() int { return s.count("SELECT cardinality(lines) FROM coord.leases") }
	fixture.AwaitEqual(s.Fixture, "the lines that are asked about", 1, asked)
	stop()
	fixture.AwaitEqual(s.Fixture, "the lines that are asked about", 0, asked)
}
