package zookeeper

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

type scene struct{ *fixture.Fixture }

const patience = 3 * time.Minute

var anyone = zk.WorldACL(zk.PermAll)

func shared(t *testing.T) scene {
	t.Parallel()
	return scene{fixture.New(t, testserver.Shared(t, testserver.ZooKeeper), patience)}
}

func private(t *testing.T, options testserver.Options) scene {
	t.Parallel()
	return scene{fixture.New(t, testserver.New(t, testserver.ZooKeeper, options), patience)}
}

func (s scene) lock(session coord.Session, path string) coord.Hold {
	s.Helper()
	hold, err := session.Mutex(path).Lock(s.Ctx)
	s.Must(err)
	return hold
}

func (s scene) stockClient() *zk.Conn {
	s.Helper()
	client, err := s.Server.ZooKeeperClient(s.Ctx)
	s.Must(err)
	s.Cleanup(client.Close)
	return client
}

// awaitReaping waits until the server has reaped a chain of containers that is deeper
// than any other, and was emptied later.
func (s scene) awaitReaping() {
	s.Helper()
	witness := testserver.Namespace()
	s.Must(s.lock(s.OpenURL(s.Server.URL(witness)), "/a/b/c/d").Release())
	client := s.stockClient()
	s.Eventually("containers to be reaped", func() bool {
		_, _, err := client.Get(witness)
		return errors.Is(err, zk.ErrNoNode)
	})
}

func (s scene) wantRefusal(err error, cause string) {
	s.Helper()
	if !errors.Is(err, coord.ErrRefused) || !strings.Contains(err.Error(), cause) {
		s.Fatalf("got the error %v, want a refusal that names %s", err, cause)
	}
}
