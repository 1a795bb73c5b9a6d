package security

import (
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"slices"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/secured"
	"github.com/coord/coord/rig/testserver"
)

func TestSoakConformanceWithTheLeastRights(t *testing.T) {
	fixture.OnlyInSoak(t)
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		s := secured.New(t, secured.Shared(t, kind))
		a, h := s.NewAccount(), harness.Busy(s.Server)
		h.Config.Namespace = s.Namespace
		// The cases make many connections, which the race detector makes dear.
		// Cheap handshakes keep renewals on time on a busy machine.
		h.Config.TLS.CurvePreferences = []tls.CurveID{tls.CurveP256} // in assembly, which the detector skips
		h.Config.TLS.ClientSessionCache = tls.NewLRUClientSessionCache(0)
		if a.User == "" {
			h.Config.Params["token"] = a.Secret
		} else {
			h.Config.User, h.Config.Password = a.User, a.Secret
		}
		conformance.Run(t, h, conformance.Locks, conformance.Elections, conformance.Surveys, conformance.Evictions)
	})
}

func TestNodesWithTheLeastRights(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, allKinds, func(s secured.Scene) {
		session := s.Connect(s.URLOf(s.NewAccount()))
		nodes := session.Nodes()
		hold, err := session.Mutex(secured.Path).Lock(s.Ctx)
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
	t.Parallel()
	secured.OnShared(t, allKinds, func(s secured.Scene) {
		a := s.NewAccount()
		u := s.URLOf(a)
		_, port, _ := net.SplitHostPort(u.Host)

		byName := *u
		byName.Host = "localhost:" + port
		fromFile := secured.With(u, "token", "", "token_file", s.File(a.Secret))
		if a.User != "" {
			fromFile = secured.With(u, "password_file", s.File(a.Secret))
			fromFile.User = url.User(a.User)
		}
		for name, u := range map[string]*url.URL{
			"URL":             u,
			"host name":       &byName,
			"tls_server_name": secured.With(u, "tls_server_name", "localhost"),
			"secret in file":  fromFile,
		} {
			s.Log(name)
			s.Works(s.Connect(u))
		}
		s.Works(s.Connect(secured.WithoutTLS(u), coord.WithTLS(s.Server.Credentials().TLSConfig())))
		s.KeptSecret(a.Secret)
	})
}
