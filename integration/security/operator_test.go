package security

import (
	"testing"

	"github.com/go-zookeeper/zk"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/zookeeper"
	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// holder returns the one entry below a prefix.
func (s scene) holder(session coord.Session, prefix string) coord.EntryInfo {
	s.Helper()
	locks, err := session.Locks(s.Ctx, prefix)
	if s.Must(err); len(locks) != 1 || len(locks[0].Entries) != 1 {
		s.Fatalf("Locks: %+v, want one entry", locks)
	}
	return locks[0].Entries[0]
}

func (s scene) lock(session coord.Session) coord.Hold {
	s.Helper()
	hold, err := session.Mutex(path, coord.WithID("holder")).Lock(s.Ctx)
	s.Must(err)
	return hold
}

func TestLocksNeedsOnlyRead(t *testing.T) {
	on(t, allKinds, func(s scene) {
		a := s.newAccount()
		holder, operator := s.open(s.url(a)), s.open(s.url(a))
		hold := s.lock(holder)
		s.Eventually("the holder's age", func() bool { return !s.holder(operator, "/").Since.IsZero() })

		a.limit(readOnly)
		s.denied("Evict", operator.Evict(s.Ctx, path, hold.Token()), a.secret)
		if got := s.holder(operator, "/"); got.ID != "holder" || got.Since.IsZero() {
			s.Errorf("the holder is shown as %+v", got)
		}

		a.limit(noAccess)
		for _, prefix := range []string{"/", path} {
			s.denied("Locks", fixture.ErrOf(operator.Locks(s.Ctx, prefix)), a.secret)
		}
		s.denied("Evict", operator.Evict(s.Ctx, path, hold.Token()), a.secret)
	})
}

func TestEtcdUserWithNoRightToRecords(t *testing.T) {
	on(t, []testserver.Kind{testserver.Etcd, testserver.Etcd34}, func(s scene) {
		a := s.newAccount()
		a.limit(noAccess)
		admin, err := s.Server.EtcdClient()
		s.Must(err)
		defer admin.Close()
		for _, dir := range []string{"/jobs/", "/_coord/fences/", "/_coord/signpost", "/_coord/inside/"} {
			from := s.Namespace + dir
			s.Must(fixture.ErrOf(admin.RoleGrantPermission(s.Ctx, a.user, from, clientv3.GetPrefixRangeEnd(from), clientv3.PermissionType(clientv3.PermReadWrite))))
		}
		session := s.open(s.url(a))
		hold := s.lock(session)
		s.Must(fixture.ErrOf(revoke.Request(s.Ctx, session, path)))

		// Once a later entry has its record, this one's has been tried.
		other := newScene(s.TB, s.kind())
		witness := other.open(other.url(other.newAccount()))
		s.lock(witness)
		s.Eventually("the witness's age", func() bool { return !s.holder(witness, "/").Since.IsZero() })
		if got := s.holder(session, "/jobs"); got.ID != "holder" || !got.Revoked || !got.Since.IsZero() {
			s.Errorf("the holder is shown as %+v", got)
		}
		s.handOver(hold, session)
	})
}

// The original id is kept in the entry's ACL.
func TestZooKeeperRevocationAndTheACL(t *testing.T) {
	t.Parallel()
	for perms, want := range map[int32]string{zk.PermAll: "holder", zk.PermAll &^ zk.PermAdmin: ""} {
		s := newScene(t, testserver.ZooKeeper)
		a := s.newAccount()
		open := func(user, password string) coord.Session {
			return s.OpenDriver(zookeeper.FromSettings(zookeeper.Settings{
				Servers: s.Server.Addrs(), User: user, Password: password,
				ACL: append(zk.DigestACL(perms, a.user, a.secret), zk.DigestACL(zk.PermRead, "auditor", "other")...),
			}), coord.WithTLS(s.Server.Credentials().TLSConfig()))
		}
		session, auditor := open(a.user, a.secret), open("auditor", "other")
		hold := s.lock(session)
		s.Must(fixture.ErrOf(revoke.Request(s.Ctx, session, path)))
		if got := s.holder(auditor, path); got.ID != want || !got.Revoked {
			t.Errorf("with the rights %05b, the holder is shown as %+v", perms, got)
		}
		s.denied("a reader's request", fixture.ErrOf(revoke.Request(s.Ctx, auditor, path)), a.secret)
		s.denied("a stranger's Locks", fixture.ErrOf(open("stranger", "other").Locks(s.Ctx, path)), a.secret)
		s.Must(hold.Release())
	}
}
