package postgres

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

// brief is the timeout of a session that is meant to expire.
var brief = coord.WithSessionTimeout(3 * time.Second)

var persistent = coord.WithRetryPolicy(coord.RetryForever(50 * time.Millisecond))

// A scene is a fixture that can act as the administrator.
type scene struct{ *fixture.Fixture }

func sceneOn(t *testing.T, server *testserver.Server) scene {
	f := fixture.New(t, server, 2*time.Minute)
	f.Options = []coord.Option{coord.WithSessionTimeout(40 * time.Second)}
	return scene{f}
}

// newScene has a server to itself.
func newScene(t *testing.T, options testserver.Options) scene {
	return sceneOn(t, testserver.New(t, testserver.Postgres, options))
}

func sharedScene(t *testing.T) scene { return sceneOn(t, testserver.Shared(t, testserver.Postgres)) }

func (s scene) sql(sql string, args ...any) {
	s.Helper()
	s.Must(s.Server.SQL(s.Ctx, testserver.Account, sql, args...))
}

func (s scene) count(query string) (n int) {
	s.Helper()
	s.Must(s.Server.Scan(s.Ctx, testserver.Account, query, &n))
	return n
}

func (s scene) lock(session coord.Session, path string) coord.Hold {
	s.Helper()
	hold, err := session.Mutex(path).Lock(s.Ctx)
	s.Must(err)
	return hold
}

// tokenOf takes a lock and releases it.
func (s scene) tokenOf(session coord.Session, path string) uint64 {
	s.Helper()
	hold := s.lock(session, path)
	s.Must(hold.Release())
	return hold.Token()
}

// outlast waits until a hold has been renewed well beyond its present deadline.
func (s scene) outlast(hold coord.Hold, by time.Duration) {
	s.Helper()
	safe := hold.Deadline().Add(by)
	s.Eventually("a later deadline", func() bool { return hold.Err() != nil || hold.Deadline().After(safe) })
	s.Must(hold.Err())
}

// wantRefusal needs an answer at the first attempt: the session would go on trying for longer than the test lasts.
func (s scene) wantRefusal(url string, kind error, words ...string) {
	s.Helper()
	_, err := s.TryOpenURL(url, coord.WithConnectTimeout(time.Hour))
	s.WantErr(err, kind)
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			s.Errorf("the error lacks %q: %v", word, err)
		}
	}
	if strings.Contains(err.Error(), "sesame") {
		s.Errorf("the error has the password: %v", err)
	}
}
