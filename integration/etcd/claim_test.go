package etcd

import (
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// Recipes claim things with ephemeral nodes.
func TestAnEphemeralNodeOutwaitsAnOwnerThatTheServerForgot(t *testing.T) {
	t.Parallel()
	for name, claim := range map[string]func(*scene, coord.Session) error{
		"created": func(s *scene, session coord.Session) error {
			return fixture.ErrOf(session.Nodes().Create(s.Ctx, "/claim", nil, coord.Ephemeral))
		},
		"held": func(s *scene, session coord.Session) error {
			return fixture.ErrOf(core.Of(session).HoldNode(s.Ctx, "/claim", nil))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.New(t, testserver.Etcd, testserver.Options{}))
			s.Options = []coord.Option{coord.WithSessionTimeout(10 * time.Second), coord.WithRetryPolicy(coord.RetryForever(50 * time.Millisecond))}
			rival, toOwner := s.Open(), fixture.Proxy(t, s.Server.Addr())
			restore, err := s.Server.BackUp()
			s.Must(err)
			hold, err := core.Of(s.OpenAt([]string{toOwner.Addr()})).HoldNode(s.Ctx, "/claim", nil)
			s.Must(err)
			s.Must(fixture.ErrOf(rival.Nodes().Get(s.Ctx, "/claim")))
			toOwner.Drop(faultproxy.Both)
			t.Cleanup(toOwner.Heal)
			s.Must(restore())
			s.WantErr(fixture.ErrOf(rival.Nodes().Get(s.Ctx, "/claim")), coord.ErrNoNode)
			if s.Must(claim(s, rival)); time.Now().Before(hold.Deadline()) {
				t.Errorf("the node was made %v before the first owner's deadline", time.Until(hold.Deadline()))
			}
		})
	}
}
