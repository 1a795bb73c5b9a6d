package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// On PostgreSQL, a lease of the second release closes the fast path for as long as it lasts.

func TestAReleaseComesAndGoesOnPostgres(t *testing.T) {
	optIn(t)
	t.Parallel()
	comeAndGo(t, 4)
}

func TestSoakAReleaseComesAndGoesOnPostgres(t *testing.T) {
	fixture.OnlyInSoak(t)
	for round, end := 0, time.Now().Add(3*time.Minute); time.Now().Before(end) && !t.Failed(); round++ {
		t.Run(fmt.Sprint(round), func(t *testing.T) { comeAndGo(t, 16) }) // A peer does not live for long.
	}
}

// comeAndGo has today's processes at work whenever one of the release opens or closes its session.
// Two holders would lose an increment, and a waiter that misses its turn would outlive its process.
func comeAndGo(t *testing.T, visits int) {
	old, current := peers(t, secondRelease)
	bouncer := testserver.Shared(t, testserver.PgBouncer)
	database := newDatabase(t, bouncer)
	var urls []string
	for _, s := range []*testserver.Server{bouncer.Behind(), bouncer} {
		urls = append(urls, strings.Replace(s.URL("/app", sessionTimeout), "/"+testserver.Account+"/app", "/"+database+"/app", 1))
	}
	residents := []*peer{startPeer(t, current, urls[0]), startPeer(t, current, urls[0]), startPeer(t, current, urls[1])}

	const each = 5
	paths, dir, want := []string{"/a", "/b", "/c"}, t.TempDir(), 0
	for _, path := range paths {
		write(t, filepath.Join(dir, path), []byte("0"))
	}
	work := func(workers ...*peer) (calls []*call) {
		for _, p := range workers {
			for _, path := range paths {
				calls = append(calls, p.start(fmt.Sprint("increment-file ", path, " ", filepath.Join(dir, path), " ", each)))
			}
			want += each
		}
		return calls
	}
	finish := func(calls []*call) {
		for _, c := range calls {
			c.expect("ok")
		}
	}
	for visit := range visits {
		busy := work(residents...)
		visitor := startPeer(t, old, urls[visit%len(urls)])
		finish(append(work(visitor, residents[0]), busy...))
		busy = work(residents...)
		visitor.stop()
		finish(busy)
	}
	for _, path := range paths {
		if sum, err := os.ReadFile(filepath.Join(dir, path)); err != nil || string(sum) != fmt.Sprint(want) {
			t.Errorf("the sum at %s is %q, want %d; the error is %v", path, sum, want, err)
		}
	}
}

// The session has begun to wait and to watch on a schema that announced every change.
func TestASessionTakesToTheFastPathAfterAnUpgrade(t *testing.T) {
	optIn(t)
	t.Parallel()
	old, _ := peers(t, secondRelease)
	d := newOldDatabase(t, old)
	url := d.newRole()
	holder, waiter := d.OpenURL(url), d.OpenURL(url)
	hold := d.Lock(holder, "/other")
	granted := make(chan error, 1)
	d.Go(func() { granted <- fixture.ErrOf(waiter.Mutex("/other").Lock(d.Ctx)) })
	d.AwaitLine(holder.Mutex("/other"), 2)
	awaitLine := fixture.Follow(d.Fixture, waiter.Mutex("/watched").Observe(d.Ctx), func(line []coord.Participant, _ error) string { return fmt.Sprint(len(line)) })
	awaitLine("0")

	d.sql(postgres.Schema())
	for _, p := range []*peer{d.poller, d.listener, d.holder} {
		p.kill()
	}
	d.sql("DELETE FROM coord.leases WHERE id IN (SELECT lease FROM coord.entries WHERE path = '/app/m')")
	d.Eventually("every lease to ask", func() bool { return d.count("SELECT count(*) FROM coord.leases WHERE lines IS NULL") == 0 })
	d.Must(hold.Release())
	d.Must(fixture.Receive(d.Fixture, granted, "the waiter to hold"))
	d.Lock(holder, "/watched")
	awaitLine("1")
}
