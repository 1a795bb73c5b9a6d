package consul

import (
	"net/http"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestEverySpellingOfAPathHasOneHolder(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	full := s.Namespace + "/app/jobs/a"
	var spellings []coord.Mutex
	for i := range len(full) {
		if full[i] == '/' {
			spellings = append(spellings, s.OpenURL(s.Server.URL(full[:i])).Mutex(full[i:]))
		}
	}
	for i, holder := range spellings {
		hold, err := holder.TryLock(s.Ctx)
		s.Must(err)
		for j, rival := range spellings {
			if i != j {
				s.WantErr(fixture.ErrOf(rival.Lock(s.Ctx)), coord.ErrRefused, "namespace")
			}
		}
		s.Must(hold.Release())
		s.AwaitLine(holder, 0)
	}
}

func TestReadersShareAcrossSpellings(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	inner := s.Server.URL(s.Namespace + "/app")
	s.Must(fixture.ErrOf(s.rwLock(s.Open(), "/app/a").Reader().Lock(s.Ctx)))
	s.WantErr(fixture.ErrOf(s.rwLock(s.OpenURL(inner), "/a").Writer().Lock(s.Ctx)), coord.ErrRefused, `"/app/a"`)
	s.Must(fixture.ErrOf(s.rwLock(s.OpenURL(inner), "/a").Reader().Lock(s.Ctx)))
}

// The second try finds the entry that the first has made.
func TestAnotherSpellingIsSeenAfterALostAnswer(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	s.Must(fixture.ErrOf(s.OpenURL(s.Server.URL(s.Namespace + "/app")).Mutex("/a").Lock(s.Ctx)))
	mutex := s.relayed().Mutex("/app/a")
	s.stage(times(1, "/v1/txn", s.editing("", func(http.Header, string) string { return "{}" })))
	s.WantErr(fixture.ErrOf(mutex.Lock(s.Ctx)), coord.ErrRefused, "namespace")
	s.AwaitLine(mutex, 0)
}
