//go:build unix

package moves

import (
	"context"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func always(secret string) func(context.Context, string) (string, error) {
	return func(context.Context, string) (string, error) { return secret, nil }
}

func TestASidesPasswordComesFromAFunction(t *testing.T) {
	t.Parallel()
	server := testserver.New(t, testserver.Postgres, testserver.Options{Secure: true})
	s := newScene(t, server, server)
	withoutPassword := func(url string) move.Side {
		return move.Side{URL: strings.Replace(url, ":"+testserver.PostgresPassword+"@", "@", 1)}
	}
	from, to := withoutPassword(s.URL(longTimeout)), withoutPassword(s.to.URL(longTimeout))
	right, wrong := always(server.Credentials().Password), always("wrong")

	s.WantErr(move.New(from.WithSecret(right), to.WithSecret(wrong)).Start(s.Ctx, move.Options{}), coord.ErrDenied)
	s.WantErr(move.New(from.WithSecret(nil), to.WithSecret(right)).Start(s.Ctx, move.Options{}), coord.ErrInvalid)

	m := move.New(from.WithSecret(right), to.WithSecret(right))
	s.Must(m.Start(s.Ctx, move.Options{}))
	session, err := coord.OpenDriver(s.Ctx, m.Driver(), coord.WithSecret(wrong))
	s.Must(err)
	defer session.Close()
	s.holdUntilAsked(session, "/job")
	s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})))
	s.holdUntilAsked(session, "/job")
}
