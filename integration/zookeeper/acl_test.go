package zookeeper

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/zookeeper"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/move"
	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/secured"
	"github.com/coord/coord/rig/testserver"
)

func TestZooKeeperFromSettings(t *testing.T) {
	t.Parallel()
	s := secured.New(t, secured.Shared(t, testserver.ZooKeeper))
	a := s.NewAccount()
	acl := append(zk.DigestACL(zk.PermAll, a.User, a.Secret), zk.DigestACL(zk.PermRead, "auditor", "other")...)
	var dialed atomic.Bool
	session := s.OpenDriver(zookeeper.FromSettings(zookeeper.Settings{
		Servers: s.Server.Addrs(), User: a.User, Password: a.Secret, ACL: acl,
		Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			dialed.Store(true)
			return new(net.Dialer).DialContext(ctx, network, addr)
		},
	}), coord.WithTLS(s.Server.Credentials().TLSConfig()))
	s.Works(session)
	if !dialed.Load() {
		t.Error("Dial was not used")
	}
	wantACL(s, session, acl)
}

func TestZooKeeperACLParameter(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"", "private", "readable", "open"} {
		s := secured.New(t, secured.Shared(t, testserver.ZooKeeper))
		a := s.NewAccount()
		own := zk.DigestACL(zk.PermAll, a.User, a.Secret)
		want := map[string][]zk.ACL{"": own, "private": own, "readable": append(own, zk.WorldACL(zk.PermRead)...), "open": zk.WorldACL(zk.PermAll)}
		wantACL(s, s.Connect(secured.With(s.URLOf(a), "acl", name)), want[name])
	}
}

// wantACL checks every kind of node that a session makes.
func wantACL(s secured.Scene, session coord.Session, want []zk.ACL) {
	s.Helper()
	_, err := session.Mutex(secured.Path).Lock(s.Ctx)
	s.Must(err)
	_, err = session.Nodes().Create(s.Ctx, "/config/item", nil, coord.CreateParents)
	s.Must(err)
	entries, err := s.Server.Entries(s.Ctx, s.Namespace, secured.Path)
	s.Must(err)
	admin := s.ZooKeeperClient()
	for _, node := range []string{entries[0].Key, s.Namespace + secured.Path, s.Namespace + "/config", s.Namespace + "/config/item"} {
		got, _, err := admin.GetACL(node)
		s.Must(err)
		got = slices.DeleteFunc(got, func(a zk.ACL) bool { return a.Perms == 0 }) // The driver's marks give no rights.
		if !slices.Equal(got, want) {
			s.Errorf("%s has the ACL %v, want %v", node, got, want)
		}
	}
}

// The original id is kept in the entry's ACL.
func TestZooKeeperRevocationAndTheACL(t *testing.T) {
	t.Parallel()
	for perms, want := range map[int32]string{zk.PermAll: "holder", zk.PermAll &^ zk.PermAdmin: ""} {
		s := secured.New(t, secured.Shared(t, testserver.ZooKeeper))
		a := s.NewAccount()
		open := func(user, password string) coord.Session {
			return s.OpenDriver(zookeeper.FromSettings(zookeeper.Settings{
				Servers: s.Server.Addrs(), User: user, Password: password,
				ACL: append(zk.DigestACL(perms, a.User, a.Secret), zk.DigestACL(zk.PermRead, "auditor", "other")...),
			}), coord.WithTLS(s.Server.Credentials().TLSConfig()))
		}
		session, auditor := open(a.User, a.Secret), open("auditor", "other")
		hold := s.LockAsHolder(session, secured.Path)
		s.Must(fixture.ErrOf(revoke.Request(s.Ctx, session, secured.Path)))
		if got := s.Holder(auditor, secured.Path); got.ID != want || !got.Revoked {
			t.Errorf("with the rights %05b, the holder is shown as %+v", perms, got)
		}
		s.Denied("a reader's request", fixture.ErrOf(revoke.Request(s.Ctx, auditor, secured.Path)), a.Secret)
		s.Denied("a stranger's Locks", fixture.ErrOf(open("stranger", "other").Locks(s.Ctx, secured.Path)), a.Secret)
		s.Must(hold.Release())
	}
}

func TestASessionThatMayNoLongerReadItsSignpostIsDenied(t *testing.T) {
	t.Parallel()
	s := secured.New(t, secured.Shared(t, testserver.ZooKeeper))
	s.Ctx = signpost.WithNotice(s.Ctx, time.Second)
	a := s.NewAccount()
	s.Must(fixture.ErrOf(move.RaiseTokens(s.Ctx, move.Side{URL: s.URLOf(a).String()}, 1<<40)))
	session := s.Connect(s.URLOf(a))
	s.Must(fixture.ErrOf(s.ZooKeeperClient().SetACL(s.Namespace+"/_coord/signpost", zk.DigestACL(zk.PermAll, "other", "user"), -1)))
	s.Eventually("a write to be denied", func() bool {
		return errors.Is(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/n", nil, coord.Sequential)), coord.ErrDenied)
	})
}
