package zookeeper

import (
	"testing"

	"github.com/go-zookeeper/zk"
)

func TestZooKeeperLock(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	conn, err := s.Server.ZooKeeperClient(s.Ctx)
	s.Must(err)
	defer conn.Close()
	stock := func() (func() error, error) {
		lock := zk.NewLock(conn, s.Namespace+path, zk.WorldACL(zk.PermAll))
		return lock.Unlock, lock.Lock()
	}
	s.ExcludeEachOther(path, stock, s.Ours(s.OpenWith().Mutex(path).Lock))
}
