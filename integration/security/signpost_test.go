package security

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/go-zookeeper/zk"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// blindAccount may use all of the namespace but its signpost.
func (s scene) blindAccount() account {
	s.Helper()
	signpost := s.Namespace + "/_coord/signpost"
	if s.kind() == testserver.Consul {
		return s.consulAccount(consulSessionRule + consulNodeRule + fmt.Sprintf("key %q { policy = \"deny\" }\n", signpost[1:]))
	}
	a := s.newAccount()
	a.limit(noAccess)
	admin, err := s.Server.EtcdClient()
	s.Must(err)
	defer admin.Close()
	for from, end := range map[string]string{s.Namespace + "/": signpost, signpost + "\x00": clientv3.GetPrefixRangeEnd(s.Namespace + "/")} {
		s.Must(fixture.ErrOf(admin.RoleGrantPermission(s.Ctx, a.user, from, end, clientv3.PermissionType(clientv3.PermReadWrite))))
	}
	return a
}

func TestAnAccountThatMayNotReadItsSignpostIsDenied(t *testing.T) {
	on(t, []testserver.Kind{testserver.Etcd, testserver.Consul}, func(s scene) {
		s.Ctx = atShortNotice(s.Ctx)
		to := newScene(s.TB, testserver.Etcd)
		m, err := move.Parse(pair(s.url(s.newAccount()), to.url(to.newAccount())))
		s.Must(err)
		s.Must(m.Start(s.Ctx, move.Options{}))
		result, err := m.Switch(s.Ctx, move.Options{})
		if s.Must(err); !slices.Equal(result.Untold, []string{`"/" on FROM`, `"/" on TO`}) {
			s.Errorf("with the least rights, the namespaces that were not told are %q", result.Untold)
		}
		blind := s.blindAccount()
		s.denied("Open", fixture.ErrOf(s.tryOpen(s.url(blind))), blind.secret)
	})
}

func TestASessionThatMayNoLongerReadItsSignpostIsDenied(t *testing.T) {
	on(t, []testserver.Kind{testserver.ZooKeeper}, func(s scene) {
		s.Ctx = atShortNotice(s.Ctx)
		a := s.newAccount()
		s.Must(fixture.ErrOf(move.RaiseTokens(s.Ctx, move.Side{URL: s.url(a).String()}, 1<<40)))
		session := s.open(s.url(a))
		s.Must(fixture.ErrOf(s.zooKeeperAdmin().SetACL(s.Namespace+"/_coord/signpost", zk.DigestACL(zk.PermAll, "other", "user"), -1)))
		s.Eventually("a write to be denied", func() bool {
			return errors.Is(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/n", nil, coord.Sequential)), coord.ErrDenied)
		})
	})
}
