package surveys

import (
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { fixture.Main(m) }

type scene struct{ *fixture.Fixture }

func newScene(t *testing.T, server *testserver.Server) scene {
	f := fixture.New(t, server, 3*time.Minute)
	f.Options = []coord.Option{coord.WithSessionTimeout(time.Minute)}
	return scene{f}
}
