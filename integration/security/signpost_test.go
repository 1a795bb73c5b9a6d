package security

import (
	"fmt"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/secured"
	"github.com/coord/coord/rig/testserver"
)

// blindAccount may use all of the namespace but its signpost.
func blindAccount(s secured.Scene) secured.Account {
	s.Helper()
	signpost := s.Namespace + "/_coord/signpost"
	if s.Server.Kind() == testserver.Consul {
		return s.ConsulAccount(secured.ConsulSessionRule + secured.ConsulNodeRule + fmt.Sprintf("key %q { policy = \"deny\" }\n", signpost[1:]))
	}
	a := s.NewAccount()
	a.Limit(secured.NoAccess)
	admin, err := s.Server.EtcdClient()
	s.Must(err)
	defer admin.Close()
	for from, end := range map[string]string{s.Namespace + "/": signpost, signpost + "\x00": clientv3.GetPrefixRangeEnd(s.Namespace + "/")} {
		s.Must(fixture.ErrOf(admin.RoleGrantPermission(s.Ctx, a.User, from, end, clientv3.PermissionType(clientv3.PermReadWrite))))
	}
	return a
}

func TestAnAccountThatMayNotReadItsSignpostIsDenied(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, []testserver.Kind{testserver.Etcd, testserver.Consul}, func(s secured.Scene) {
		s.Ctx = atShortNotice(s.Ctx)
		to := secured.New(s.TB, secured.Shared(s.TB, testserver.Etcd))
		m, err := move.Parse(pair(s.URLOf(s.NewAccount()), to.URLOf(to.NewAccount())))
		s.Must(err)
		s.Must(m.Start(s.Ctx, move.Options{}))
		result, err := m.Switch(s.Ctx, move.Options{})
		if s.Must(err); !slices.Equal(result.Untold, []string{`"/" on FROM`, `"/" on TO`}) {
			s.Errorf("with the least rights, the namespaces that were not told are %q", result.Untold)
		}
		blind := blindAccount(s)
		s.Denied("Open", fixture.ErrOf(s.TryConnect(s.URLOf(blind))), blind.Secret)
	})
}
