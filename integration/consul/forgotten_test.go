package consul

import (
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// The holder is cut off, so only its deadline ends its hold.
func TestWaiterOutwaitsAForgottenHolder(t *testing.T) {
	t.Parallel()
	backUp := func(f *fixture.Fixture) func() error {
		restore, err := f.Server.BackUp()
		f.Must(err)
		return restore
	}
	for name, prepare := range map[string]func(f *fixture.Fixture, first coord.Session) (waiter coord.Session, forget func() error){
		"a restore with the waiter's session": func(f *fixture.Fixture, first coord.Session) (coord.Session, func() error) {
			return first, backUp(f)
		},
		"a restore without it": func(f *fixture.Fixture, _ coord.Session) (coord.Session, func() error) {
			restore := backUp(f)
			return f.Open(), restore
		},
		"the node has gone, as after a wipe": func(f *fixture.Fixture, first coord.Session) (coord.Session, func() error) {
			client, err := f.Server.ConsulClient()
			f.Must(err)
			return first, func() error {
				return fixture.ErrOf(client.Catalog().Deregister(&api.CatalogDeregistration{Node: "coord"}, nil))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, testserver.New(t, testserver.Consul, testserver.Options{}), patience)
			f.Options = []coord.Option{coord.WithSessionTimeout(6 * time.Second)}
			waiter, forget := prepare(f, f.Open())

			proxy := fixture.Proxy(t, f.Server.Addr())
			defer proxy.Heal()
			hold, err := f.OpenAt([]string{proxy.Addr()}).Mutex("/lock").Lock(f.Ctx)
			f.Must(err)
			acquired := make(chan error, 1)
			f.Go(func() { acquired <- fixture.ErrOf(waiter.Mutex("/lock").Lock(f.Ctx)) })
			f.AwaitLine(waiter.Mutex("/lock"), 2)
			proxy.Refuse()
			f.Must(forget())

			f.Must(fixture.Receive(f, acquired, "the waiter's turn"))
			if time.Now().Before(hold.Deadline()) {
				t.Error("the waiter has acquired before the holder's deadline")
			}
		})
	}
}

func TestNoEphemeralNodeJustAfterARestore(t *testing.T) {
	t.Parallel()
	s := &scene{Fixture: fixture.New(t, testserver.New(t, testserver.Consul, testserver.Options{}), patience)}
	nodes := s.Open(coord.WithSessionTimeout(patience), coord.WithRetryPolicy(coord.RetryNTimes(0, time.Millisecond))).Nodes()
	restore, err := s.Server.BackUp()
	s.Must(err)
	s.Must(fixture.ErrOf(s.Open().Nodes().Create(s.Ctx, "/claim", nil, coord.Ephemeral)))
	s.WantErr(fixture.ErrOf(nodes.Get(s.Ctx, "/absent")), coord.ErrNoNode)
	s.Must(restore())
	s.WantErr(fixture.ErrOf(nodes.Create(s.Ctx, "/claim", nil, coord.Ephemeral)), coord.ErrUnavailable, "lost writes")
}

func TestAgentNamedCoordIsRefused(t *testing.T) {
	t.Parallel()
	s := &scene{Fixture: fixture.New(t, testserver.New(t, testserver.Consul, testserver.Options{Args: []string{"-node=coord"}}), patience)}
	s.WantErr(fixture.ErrOf(s.TryOpenURL(s.URL())), coord.ErrRefused, `agent is named "coord"`)
	s.lockAndRelease(s.OpenURL(s.URL("agent_session=true")), "/lock")
}
