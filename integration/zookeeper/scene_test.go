package zookeeper

import (
	"errors"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { fixture.Main(m) }

type scene struct{ *fixture.Fixture }

const patience = 3 * time.Minute

var anyone = zk.WorldACL(zk.PermAll)

func newScene(t *testing.T, server *testserver.Server) scene {
	return scene{fixture.New(t, server, patience)}
}

func withoutReaper(t *testing.T) *testserver.Server {
	return testserver.New(t, testserver.ZooKeeper, testserver.Options{Args: []string{"-Dznode.container.checkIntervalMs=3600000"}})
}

// lockAndClose leaves an emptied container behind, which a release would have removed.
func (s scene) lockAndClose(path string) {
	s.Helper()
	session := s.Open()
	s.Lock(session, path)
	s.Must(session.Close())
}

// awaitReaping waits until the server has reaped a chain of containers that is deeper
// than any other, and was emptied later.
func (s scene) awaitReaping() {
	s.Helper()
	witness := testserver.Namespace()
	session := s.OpenURL(s.Server.URL(witness))
	s.Lock(session, "/a/b/c/d")
	s.Must(session.Close())
	client := s.ZooKeeperClient()
	s.Eventually("containers to be reaped", func() bool {
		_, _, err := client.Get(witness)
		return errors.Is(err, zk.ErrNoNode)
	})
}
