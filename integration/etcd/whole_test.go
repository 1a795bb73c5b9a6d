package etcd

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/subtree"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// readTree is the read by which a move copies.
func (s *scene) readTree(session coord.Session) (driver.Tree, error) {
	copier, _ := driver.As[driver.Copier](core.Of(session).Lease().Facts().Origin)
	return copier.ReadTree(s.Ctx)
}

func TestAListingThatMayNotReadEveryKeyFails(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, versions, func(t *testing.T, kind testserver.Kind) {
		s := newScene(t, testserver.New(t, kind, testserver.Options{Secure: true}))
		for _, key := range []string{"/conf", "/conf/open", "/conf/secret"} {
			s.Must(fixture.ErrOf(s.operator.Put(s.Ctx, s.Namespace+key, "data")))
		}
		s.Must(fixture.ErrOf(s.operator.RoleAdd(s.Ctx, "partial")))
		s.Must(fixture.ErrOf(s.operator.UserAdd(s.Ctx, "partial", "password")))
		s.Must(fixture.ErrOf(s.operator.UserGrantRole(s.Ctx, "partial", "partial")))
		for from, to := range map[string]string{"/": "/conf/secret", "/conf/t": "0"} {
			s.Must(fixture.ErrOf(s.operator.RoleGrantPermission(s.Ctx, "partial", s.Namespace+from, s.Namespace+to, clientv3.PermissionType(clientv3.PermReadWrite))))
		}
		session := s.OpenURL("etcd://partial:password@"+s.Server.Addr()+s.Namespace, coord.WithTLS(s.Server.Credentials().TLSConfig()))
		s.Lock(session, "/lock")
		s.WantErr(fixture.ErrOf(subtree.List(s.Ctx, session, "/conf")), coord.ErrDenied)
		s.WantErr(fixture.ErrOf(s.readTree(session)), coord.ErrDenied)
	})
}

func TestACompactionBetweenPagesCutsNoListingShort(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Etcd, testserver.Options{}))
	const nodes = 100 // That is several pages.
	s.Must(fixture.ErrOf(s.operator.Put(s.Ctx, s.Namespace+"/conf", "")))
	for i := range nodes - 1 {
		s.Must(fixture.ErrOf(s.operator.Put(s.Ctx, fmt.Sprint(s.Namespace, "/conf/", i), "data")))
	}
	var compactions atomic.Int32
	open := func() coord.Session {
		compact := sync.OnceValue(func() error {
			latest, err := s.operator.Put(s.Ctx, "elsewhere", "")
			if compactions.Add(1); err != nil {
				return err
			}
			return fixture.ErrOf(s.operator.Compact(s.Ctx, latest.Header.Revision, clientv3.WithCompactPhysical()))
		})
		return s.OpenAt(s.relay(each(func(message proto.Message, pass func(any) error) error {
			if page, ok := message.(*pb.RangeRequest); ok && page.Revision > 0 {
				return cmp.Or(compact(), pass(message))
			}
			return pass(message)
		})))
	}
	if all, err := subtree.List(s.Ctx, open(), "/conf"); err != nil || len(all) != nodes {
		t.Errorf("an export has read %d of %d nodes: %v", len(all), nodes, err)
	}
	if tree, err := s.readTree(open()); err == nil {
		t.Errorf("a copy has read %d nodes with no error", len(tree.Nodes))
	}
	if n := compactions.Load(); n != 2 {
		t.Errorf("%d listings were interrupted, want 2", n)
	}
}
