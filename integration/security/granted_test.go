package security

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/etcd"
	"github.com/coord/coord/backends/zookeeper"
	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

func TestSoakWithTheLeastRights(t *testing.T) {
	fixture.OnlyInSoak(t)
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		awaitTurn(t)
		s := newScene(t, kind)
		a, h := s.newAccount(), harness.Busy(s.Server)
		h.Config.Namespace = s.Namespace
		// The cases make many connections, which the race detector makes dear.
		// Cheap handshakes keep renewals on time on a busy machine.
		h.Config.TLS.CurvePreferences = []tls.CurveID{tls.CurveP256} // in assembly, which the detector skips
		h.Config.TLS.ClientSessionCache = tls.NewLRUClientSessionCache(0)
		if a.user == "" {
			h.Config.Params["token"] = a.secret
		} else {
			h.Config.User, h.Config.Password = a.user, a.secret
		}
		conformance.Run(t, h, conformance.Locks, conformance.Elections, conformance.Surveys, conformance.Evictions)
	})
}

func TestNodesWithTheLeastRights(t *testing.T) {
	on(t, allKinds, func(s scene) {
		session := s.open(s.url(s.newAccount()))
		nodes := session.Nodes()
		hold, err := session.Mutex(path).Lock(s.Ctx)
		s.Must(err)
		made, err := nodes.Create(s.Ctx, "/config/item-", nil, coord.Sequential|coord.Ephemeral|coord.CreateParents)
		s.Must(err)
		_, err = nodes.Set(s.Ctx, made, []byte("data"), coord.IfHeld(hold))
		s.Must(err)
		if node, err := nodes.Get(s.Ctx, made); err != nil || string(node.Data) != "data" {
			s.Errorf("Get: %q, %v", node.Data, err)
		}
		s.Cache(session, "/config")("map[/config: " + made + ":data]")
		var txn coord.Txn
		txn.Check(made, coord.IfHeld(hold))
		s.Must(fixture.ErrOf(nodes.Transact(s.Ctx, txn)))
		txn.Create("/config/other", nil)
		s.Must(fixture.ErrOf(nodes.Transact(s.Ctx, txn)))
		s.Must(hold.Release())
		for children, err := range nodes.WatchChildren(s.Ctx, "/") {
			s.Must(err)
			if !slices.Contains(children, "config") {
				break
			}
			if err := nodes.DeleteTree(s.Ctx, "/config"); !errors.Is(err, coord.ErrNoNode) {
				s.Must(err)
			}
		}
		s.Must(s.Ctx.Err())
	})
}

func TestWaysToConnect(t *testing.T) {
	on(t, allKinds, func(s scene) {
		a := s.newAccount()
		u := s.url(a)
		_, port, _ := net.SplitHostPort(u.Host)

		byName := *u
		byName.Host = "localhost:" + port
		fromFile := with(u, "token", "", "token_file", s.file(a.secret))
		if a.user != "" {
			fromFile = with(u, "password_file", s.file(a.secret))
			fromFile.User = url.User(a.user)
		}
		for name, u := range map[string]*url.URL{
			"URL":             u,
			"host name":       &byName,
			"tls_server_name": with(u, "tls_server_name", "localhost"),
			"secret in file":  fromFile,
		} {
			s.Log(name)
			s.works(s.open(u))
		}
		s.works(s.open(withoutTLS(u), coord.WithTLS(s.Server.Credentials().TLSConfig())))
		s.keptSecret(a.secret)
	})
}

func TestEtcdUserFromCertificate(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Etcd)
	s.works(s.open(withoutTLS(s.url(account{})), coord.WithTLS(s.Server.EtcdConfig().TLS)))
}

func TestEtcdTokenExpiry(t *testing.T) {
	on(t, []testserver.Kind{testserver.Etcd, testserver.Etcd34}, func(s scene) {
		u := s.url(s.newAccount())
		s.outlastToken(s.open(u), s.open(u))
	})
}

// outlastToken checks that a hold survives its token, and that new requests and watches then work.
func (s scene) outlastToken(holder, waiter coord.Session) {
	s.Helper()
	s.works(waiter) // so that their streams carry their first tokens
	s.works(holder)
	hold, err := holder.Mutex(path).Lock(s.Ctx)
	s.Must(err)

	time.Sleep(testserver.EtcdTokenTTL + time.Second) // Nothing shows that a token has expired.
	s.handOver(hold, waiter)
	hold, err = waiter.Mutex(path).Lock(s.Ctx)
	s.Must(err)
	s.handOver(hold, holder)
}

func TestEtcdFromClient(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Etcd)
	a, config := s.newAccount(), s.Server.EtcdConfig()
	config.TLS, config.Username, config.Password = s.Server.Credentials().TLSConfig(), a.user, a.secret
	client, err := clientv3.New(config)
	s.Must(err)
	t.Cleanup(func() { _ = client.Close() })

	first, second := s.OpenDriver(etcd.FromClient(client)), s.OpenDriver(etcd.FromClient(client))
	s.outlastToken(first, second)
	s.Must(errors.Join(first.Close(), second.Close()))
	_, err = client.Get(s.Ctx, s.Namespace+path) // The client stays open.
	s.Must(err)
}

func TestZooKeeperFromSettings(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.ZooKeeper)
	a := s.newAccount()
	acl := append(zk.DigestACL(zk.PermAll, a.user, a.secret), zk.DigestACL(zk.PermRead, "auditor", "other")...)
	var dialed atomic.Bool
	session := s.OpenDriver(zookeeper.FromSettings(zookeeper.Settings{
		Servers: s.Server.Addrs(), User: a.user, Password: a.secret, ACL: acl,
		Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			dialed.Store(true)
			return new(net.Dialer).DialContext(ctx, network, addr)
		},
	}), coord.WithTLS(s.Server.Credentials().TLSConfig()))
	s.works(session)
	if !dialed.Load() {
		t.Error("Dial was not used")
	}
	s.wantACL(session, acl)
}

func TestZooKeeperACLParameter(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"", "private", "readable", "open"} {
		s := newScene(t, testserver.ZooKeeper)
		a := s.newAccount()
		own := zk.DigestACL(zk.PermAll, a.user, a.secret)
		want := map[string][]zk.ACL{"": own, "private": own, "readable": append(own, zk.WorldACL(zk.PermRead)...), "open": zk.WorldACL(zk.PermAll)}
		s.wantACL(s.open(with(s.url(a), "acl", name)), want[name])
	}
}

// wantACL checks every kind of node that a session makes.
func (s scene) wantACL(session coord.Session, want []zk.ACL) {
	s.Helper()
	_, err := session.Mutex(path).Lock(s.Ctx)
	s.Must(err)
	_, err = session.Nodes().Create(s.Ctx, "/config/item", nil, coord.CreateParents)
	s.Must(err)
	entries, err := s.Server.Entries(s.Ctx, s.Namespace, path)
	s.Must(err)
	admin := s.zooKeeperAdmin()
	for _, node := range []string{entries[0].Key, s.Namespace + path, s.Namespace + "/config", s.Namespace + "/config/item"} {
		got, _, err := admin.GetACL(node)
		s.Must(err)
		got = slices.DeleteFunc(got, func(a zk.ACL) bool { return a.Perms == 0 }) // The driver's marks give no rights.
		if !slices.Equal(got, want) {
			s.Errorf("%s has the ACL %v, want %v", node, got, want)
		}
	}
}
