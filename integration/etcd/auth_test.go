package etcd

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/etcd"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/secured"
	"github.com/coord/coord/rig/testserver"
)

// A join also reads keys outside the namespace, unless the user may not.
// The test is not parallel, since another test's new user would outdate the session's token.
func TestEtcdFirstLockWithTheLeastRightsIsOneRequest(t *testing.T) {
	secured.OnShared(t, versions, func(s secured.Scene) {
		var joins atomic.Int32
		count := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			if txn, ok := req.(*pb.TxnRequest); ok && len(txn.Success) > 1 && slices.ContainsFunc(txn.Success, isPut) {
				joins.Add(1)
			}
			return invoke(ctx, method, req, reply, cc, opts...)
		}
		a := s.NewAccount()
		client, err := clientv3.New(clientv3.Config{
			Endpoints: []string{s.Server.Addr()}, TLS: s.Server.Credentials().TLSConfig(), Username: a.User, Password: a.Secret,
			Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(count)},
		})
		s.Must(err)
		s.Cleanup(func() { _ = client.Close() })
		if s.LockAsHolder(s.OpenDriver(etcd.FromClient(client)), secured.Path); joins.Load() != 1 {
			s.Errorf("the lock took %d requests", joins.Load())
		}
	})
}

func TestEtcdUserFromCertificate(t *testing.T) {
	t.Parallel()
	s := secured.New(t, secured.Shared(t, testserver.Etcd))
	s.Works(s.Connect(secured.WithoutTLS(s.URLOf(secured.Account{})), coord.WithTLS(s.Server.EtcdConfig().TLS)))
}

func TestEtcdTokenExpiry(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, versions, func(s secured.Scene) {
		u := s.URLOf(s.NewAccount())
		outlastToken(s, s.Connect(u), s.Connect(u))
	})
}

// outlastToken checks that a hold survives its token, and that new requests and watches then work.
func outlastToken(s secured.Scene, holder, waiter coord.Session) {
	s.Helper()
	s.Works(waiter) // so that their streams carry their first tokens
	s.Works(holder)
	hold, err := holder.Mutex(secured.Path).Lock(s.Ctx)
	s.Must(err)

	time.Sleep(testserver.EtcdTokenTTL + time.Second) // Nothing shows that a token has expired.
	s.HandOver(hold, waiter)
	hold, err = waiter.Mutex(secured.Path).Lock(s.Ctx)
	s.Must(err)
	s.HandOver(hold, holder)
}

func TestEtcdFromClient(t *testing.T) {
	t.Parallel()
	s := secured.New(t, secured.Shared(t, testserver.Etcd))
	a, config := s.NewAccount(), s.Server.EtcdConfig()
	config.TLS, config.Username, config.Password = s.Server.Credentials().TLSConfig(), a.User, a.Secret
	client, err := clientv3.New(config)
	s.Must(err)
	t.Cleanup(func() { _ = client.Close() })

	first, second := s.OpenDriver(etcd.FromClient(client)), s.OpenDriver(etcd.FromClient(client))
	outlastToken(s, first, second)
	s.Must(errors.Join(first.Close(), second.Close()))
	_, err = client.Get(s.Ctx, s.Namespace+secured.Path) // The client stays open.
	s.Must(err)
}

func TestEtcdUserWithNoRightToRecords(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, versions, func(s secured.Scene) {
		a := s.NewAccount()
		a.Limit(secured.NoAccess)
		admin, err := s.Server.EtcdClient()
		s.Must(err)
		defer admin.Close()
		for _, dir := range []string{"/jobs/", "/_coord/fences/", "/_coord/signpost", "/_coord/inside/"} {
			from := s.Namespace + dir
			s.Must(fixture.ErrOf(admin.RoleGrantPermission(s.Ctx, a.User, from, clientv3.GetPrefixRangeEnd(from), clientv3.PermissionType(clientv3.PermReadWrite))))
		}
		session := s.Connect(s.URLOf(a))
		hold := s.LockAsHolder(session, secured.Path)
		s.Must(fixture.ErrOf(revoke.Request(s.Ctx, session, secured.Path)))

		// Once a later entry has its record, this one's has been tried.
		other := secured.New(s.TB, secured.Shared(s.TB, s.Server.Kind()))
		witness := other.Connect(other.URLOf(other.NewAccount()))
		s.LockAsHolder(witness, secured.Path)
		s.Eventually("the witness's age", func() bool { return !s.Holder(witness, "/").Since.IsZero() })
		if got := s.Holder(session, "/jobs"); got.ID != "holder" || !got.Revoked || !got.Since.IsZero() {
			s.Errorf("the holder is shown as %+v", got)
		}
		s.HandOver(hold, session)
	})
}

// The user may not read the keys that lack a leading slash, which Open finds out.
// The test is not parallel, since another test's new user would outdate the token for that read.
func TestEtcdBatchWithTheLeastRights(t *testing.T) {
	secured.OnShared(t, versions, func(s secured.Scene) {
		a := s.NewAccount()
		batches, _ := driver.As[driver.Batcher](core.Of(s.Connect(s.URLOf(a))).Lease().Facts().Origin)
		results, err := batches.Batch(s.Ctx, []driver.LineCall{joinOf("/a"), joinOf("/b")})
		s.Must(err)
		s.Must(errors.Join(results[0].Err, results[1].Err))

		a.Limit(secured.NoAccess)
		s.WantErr(fixture.ErrOf(batches.Batch(s.Ctx, []driver.LineCall{joinOf("/c"), leaveOf("/a", results[0].Line[0])})), driver.ErrDenied)
		fixture.Equal(s, "entries of /a", len(s.Entries("/a")), 1)
	})
}
