package sessions

import (
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestCrowdRecoversWithFewDials(t *testing.T) {
	t.Parallel()
	dials := map[testserver.Kind]int{testserver.Etcd: 20, testserver.Consul: 150}
	fixture.OnEach(t, []testserver.Kind{testserver.Etcd, testserver.Consul}, func(t *testing.T, kind testserver.Kind) {
		crowdRecovers(t, kind, dials[kind])
	})
}

// crowdRecovers allows a fault some dials at once, and more for as long as it lasts.
func crowdRecovers(t *testing.T, kind testserver.Kind, atOnce int) {
	const crowd = 300
	f := fixture.New(t, testserver.New(t, kind, testserver.Options{}), 2*time.Minute)
	proxy := fixture.Proxy(t, f.Server.Addr())
	counter := fixture.Proxy(t, proxy.Addr()) // A proxy does not count the connections that it refuses.
	timeout := coord.WithSessionTimeout(20 * time.Second)
	session, rival := f.OpenAt([]string{counter.Addr()}, timeout), f.Open(timeout)
	holds, rivals, turns := make([]coord.Hold, crowd), make([]coord.Hold, crowd), make(chan error, crowd)
	awaited := func(i int) string { return "/awaited/" + strconv.Itoa(i) }
	errs := make([]error, 2*crowd)
	var locking sync.WaitGroup
	for i := range crowd {
		locking.Go(func() { holds[i], errs[i] = session.Mutex("/held/" + strconv.Itoa(i)).Lock(f.Ctx) })
		locking.Go(func() { rivals[i], errs[crowd+i] = rival.Mutex(awaited(i)).Lock(f.Ctx) })
	}
	locking.Wait()
	f.Must(errors.Join(errs...))
	for i := range crowd {
		f.Go(func() { turns <- fixture.ErrOf(session.Mutex(awaited(i)).Lock(f.Ctx)) })
	}
	for i := range crowd {
		f.AwaitLine(rival.Mutex(awaited(i)), 2)
	}

	for name, fault := range map[string]func(){
		"a reset": proxy.Reset,
		"an outage": func() {
			proxy.Refuse()
			time.Sleep(3 * time.Second)
			proxy.Heal()
		},
	} {
		before, began := counter.Stats().Accepted, time.Now()
		fault()
		most := atOnce + int(time.Since(began)/(30*time.Millisecond))
		renewed := time.Now().Add(session.Timeout() + time.Second)
		f.Eventually("a renewal", func() bool { return holds[0].Err() != nil || holds[0].Deadline().After(renewed) })
		if dials := counter.Stats().Accepted - before; dials > most {
			t.Errorf("%s has cost %d dials, and may cost %d", name, dials, most)
		}
	}
	for i := range crowd {
		f.Must(holds[i].Err())
		f.Go(func() { _ = rivals[i].Release() }) // The hand-off shows it.
	}
	for range crowd {
		f.Must(fixture.Receive(f, turns, "a hand-off"))
	}
}
