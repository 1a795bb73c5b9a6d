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
	h.Eventually("the waiter to ask", func() bool { return h.count("SELECT count(*) FROM coord.entries WHERE askers <> '{}' OR polled") == 1 })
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
	t.Run("outlasts a dump that lacks the ask", func(t *testing.T) { newHandOff(t, server).outlastDump() })
}

func (h handOff) outlastDump() {
	h.sql(`SET coord.fast_path = on; UPDATE coord.entries SET askers = '{}', polled = false;
		WITH dump AS (DELETE FROM coord.state RETURNING *) INSERT INTO coord.state SELECT * FROM dump`)
	h.release()
	h.wantLeft(h.report(), h.held)
}

func TestAPollersAsks(t *testing.T) {
	t.Parallel()
	server := testserver.New(t, testserver.PgBouncer, testserver.Options{})
	t.Run("are flushed", func(t *testing.T) {
		s := newScene(t, server)
		lease := s.OpenLease(server.Addr(), time.Hour)
		s.sql(`CREATE TABLE public.commits AS SELECT '' AS flush WHERE false; GRANT ALL ON public.commits TO PUBLIC;
			CREATE FUNCTION public.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
				INSERT INTO public.commits VALUES (current_setting('synchronous_commit'));
				RETURN NULL;
			END $$;
			CREATE CONSTRAINT TRIGGER note AFTER UPDATE OF polled ON coord.entries INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION public.note();
			CREATE CONSTRAINT TRIGGER note AFTER UPDATE OF lines ON coord.leases INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION public.note()`)
		s.Must(fixture.ErrOf(lease.WatchLine(s.Ctx, "/other")))
		h := newHandOff(t, server)
		if flushed := s.count("SELECT count(*) FROM public.commits WHERE flush = 'on'"); flushed != 2 {
			t.Errorf("%d asks were flushed, want 2", flushed)
		}
		h.release()
		h.wantLeft(h.report(), h.held)
	})
	t.Run("are made again in a dump that lacks them", func(t *testing.T) { newHandOff(t, server).outlastDump() })
}

func TestASessionRegainsTheFastPathAfterAnOlderDump(t *testing.T) {
	t.Parallel()
	for name, restore := range map[string]string{
		"that it must upgrade":   "UPDATE coord.state SET revision = 3; ALTER TABLE coord.leases DROP lines",
		"that has been upgraded": "UPDATE coord.leases SET lines = NULL",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
			session := s.Open()
			s.sql(restore)
			s.Eventually("the session to ask again", func() bool {
				return s.count("SELECT count(*) FROM coord.leases l WHERE to_jsonb(l) ->> 'lines' IS NOT NULL") == 1
			})
			hold := s.Lock(s.Open(), "/job")
			turn := s.queue(session, "/job")
			s.Must(hold.Release())
			s.Must(fixture.Receive(s.Fixture, turn, "the waiter's turn"))
		})
	}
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
