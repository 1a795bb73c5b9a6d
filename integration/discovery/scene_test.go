package discovery

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/discovery"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/fleet"
	"github.com/coord/coord/rig/testserver"
)

const (
	registryPath = "/services"
	servicePath  = registryPath + "/" + fleet.Service
	// longLease does not run out while a test waits.
	longLease = "session_timeout=60s"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(urlVariable); url != "" {
		os.Exit(beInstance(url))
	}
	fixture.Main(m)
}

// A scene is a fixture with a session that only looks.
type scene struct {
	*fixture.Fixture
	witness coord.Session
}

func newScene(t *testing.T, server *testserver.Server) scene {
	f := fixture.New(t, server, 2*time.Minute)
	f.MaxPause = 50 * time.Millisecond
	return scene{f, f.OpenURL(f.URL(longLease))}
}

func (s scene) registryOn(session coord.Session) *discovery.Registry {
	registry, err := discovery.New(session, registryPath)
	s.Must(err)
	return registry
}

func (s scene) registry() *discovery.Registry { return s.registryOn(s.OpenURL(s.URL(longLease))) }

// listed gives the instances as "a:1 b:2".
func (s scene) listed() string {
	instances, err := s.registryOn(s.witness).Instances(s.Ctx, fleet.Service)
	s.Must(err)
	var words []string
	for _, in := range instances {
		words = append(words, fmt.Sprintf("%s:%d", in.ID, in.Port))
	}
	return strings.Join(words, " ")
}

func (s scene) awaitListed(want string) {
	s.Helper()
	fixture.AwaitEqual(s.Fixture, "the instances", want, s.listed)
}

// claims counts the leases on which an instance has registered and not left.
func (s scene) claims() int {
	claims, err := s.witness.Nodes().Children(s.Ctx, registryPath+"-claims/"+fleet.Service)
	s.Must(err)
	return len(claims)
}
