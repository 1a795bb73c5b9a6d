package postgres

import (
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// brief is the timeout of a session that is meant to expire.
var brief = coord.WithSessionTimeout(3 * time.Second)

var persistent = coord.WithRetryPolicy(coord.RetryForever(50 * time.Millisecond))

// A scene is a fixture that can act as the administrator.
type scene struct{ *fixture.Fixture }

func newScene(t *testing.T, server *testserver.Server) scene {
	f := fixture.New(t, server, 2*time.Minute)
	f.Options = []coord.Option{coord.WithSessionTimeout(40 * time.Second)}
	return scene{f}
}

func (s scene) sql(sql string, args ...any) {
	s.Helper()
	s.Must(s.Server.SQL(s.Ctx, testserver.Account, sql, args...))
}

func (s scene) count(query string) (n int) {
	s.Helper()
	s.Must(s.Server.Scan(s.Ctx, testserver.Account, query, &n))
	return n
}

// tokenOf takes a lock and releases it.
func (s scene) tokenOf(session coord.Session, path string) uint64 {
	s.Helper()
	hold := s.Lock(session, path)
	s.Must(hold.Release())
	return hold.Token()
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
