package etcd

import (
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestLockIsReleasedWhileEtcdIsFull(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, []testserver.Kind{testserver.Etcd, testserver.Etcd34}, func(t *testing.T, kind testserver.Kind) {
		server := testserver.New(t, kind, testserver.Options{Args: []string{"--quota-backend-bytes=262144"}})
		f := fixture.New(t, server, time.Minute)
		session := f.OpenURL(server.URL(""))
		hold, err := session.Mutex("/lock").Lock(f.Ctx)
		f.Must(err)

		operator, err := server.EtcdClient()
		f.Must(err)
		defer operator.Close()
		for err == nil {
			_, err = operator.Put(f.Ctx, "ballast", strings.Repeat("x", 1024))
		}
		f.WantErr(err, rpctypes.ErrNoSpace)

		f.Must(hold.Release())
		if line, err := session.Mutex("/lock").Participants(f.Ctx); err != nil || len(line) != 0 {
			t.Errorf("the line is %v, %v; want it empty", line, err)
		}
	})
}
