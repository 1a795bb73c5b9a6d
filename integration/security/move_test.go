package security

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/secured"
	"github.com/coord/coord/rig/testserver"
)

func pair(from, to *url.URL) string { return from.String() + " to " + to.String() }

// atShortNotice has a switch wait less, and sessions read the signpost more often.
func atShortNotice(ctx context.Context) context.Context { return signpost.WithNotice(ctx, time.Second) }

func TestAMoveWithTheLeastRights(t *testing.T) {
	kinds := testserver.Kinds()
	t.Parallel()
	secured.OnShared(t, kinds, func(s secured.Scene) {
		s.Ctx = atShortNotice(s.Ctx)
		to := secured.New(s.TB, secured.Shared(s.TB, kinds[(slices.Index(kinds, s.Server.Kind())+1)%len(kinds)]))
		here, there := s.NewAccount(), to.NewAccount()
		wrong := there
		wrong.Secret = "00000000-0000-4000-8000-000000000000"
		m, err := move.Parse(pair(s.URLOf(here), to.URLOf(there)))
		s.Must(err)
		s.Must(m.Start(s.Ctx, move.Options{}))
		session := s.OpenURL(pair(s.URLOf(here), to.URLOf(there)))
		s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/a/b", []byte("data"), coord.CreateParents)))

		mistaken := s.OpenURL(pair(s.URLOf(here), to.URLOf(wrong)))
		s.Eventually("the wrong password to show", func() bool {
			status, err := m.Status(s.Ctx)
			s.Must(err)
			fmt.Fprintf(s.Told, "%+v\n", status)
			return slices.ContainsFunc(status.Sessions, func(s move.Session) bool { return s.Trouble == "TO denies it access" })
		})
		_, straggler := m.Switch(s.Ctx, move.Options{})
		if straggler == nil {
			s.Fatal("the switch has gone ahead")
		}
		s.Must(mistaken.Close())
		s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})))
		if node, err := session.Nodes().Get(s.Ctx, "/a/b"); err != nil || string(node.Data) != "data" {
			s.Errorf("the copy is %+v, with the error %v", node, err)
		}
		s.LockAsHolder(to.Connect(to.URLOf(there)), secured.Path)

		_, refusal := s.TryConnect(s.URLOf(here))
		s.WantErr(refusal, coord.ErrMoved)
		fmt.Fprintln(s.Told, straggler, refusal)
		for _, a := range []secured.Account{here, there, wrong} {
			s.KeptSecret(a.Secret)
		}
	})
}

func TestASessionThatMayOnlyReadFollowsAMove(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, testserver.Kinds(), func(s secured.Scene) {
		s.Ctx = atShortNotice(s.Ctx)
		to := secured.New(s.TB, secured.Shared(s.TB, testserver.Etcd))
		here, there := s.NewAccount(), to.NewAccount()
		m, err := move.Parse(pair(s.URLOf(here), to.URLOf(there)))
		s.Must(err)
		s.Must(m.Start(s.Ctx, move.Options{}))
		var reader coord.Session
		if s.Server.Kind() == testserver.ZooKeeper { // Rights are on each node, and anyone may read the signpost.
			reader = s.OpenURL(pair(s.URLOf(secured.Account{User: "auditor", Secret: "other"}), to.URLOf(there)))
		} else {
			auditor := s.NewAccount()
			auditor.Limit(secured.ReadOnly)
			reader = s.OpenURL(pair(s.URLOf(auditor), to.URLOf(there)))
		}

		// It has no pass, so nothing would keep its writes from landing on FROM after the switch.
		for _, err := range []error{fixture.ErrOf(reader.Nodes().Create(s.Ctx, "/n", nil)), fixture.ErrOf(reader.Mutex(secured.Path).Lock(s.Ctx))} {
			if s.WantErr(err, coord.ErrDenied); !strings.Contains(err.Error(), "may only read") {
				s.Errorf("the write was sent, and got %q", err)
			}
		}
		s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})))
		s.Must(fixture.ErrOf(to.Connect(to.URLOf(there)).Nodes().Create(s.Ctx, "/on-to", nil)))
		s.Eventually("the reader to follow", func() bool {
			there, err := reader.Nodes().Exists(s.Ctx, "/on-to")
			s.Must(err)
			return there
		})
	})
}

func TestASessionThatGetsItsRightsBackTakesAPassBeforeItWrites(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, []testserver.Kind{testserver.Etcd, testserver.Consul}, func(s secured.Scene) {
		to := secured.New(s.TB, secured.Shared(s.TB, testserver.Etcd))
		here, there := s.NewAccount(), to.NewAccount()
		moving := pair(s.URLOf(here), to.URLOf(there))
		m, err := move.Parse(moving)
		s.Must(err)
		s.Must(m.Start(s.Ctx, move.Options{}))
		here.Limit(secured.ReadOnly)
		session := s.OpenURL(moving)
		here.Limit(secured.ReadWrite)

		s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/n", nil)))
		if status, err := m.Status(s.Ctx); err != nil || len(status.Sessions) != 1 {
			s.Errorf("a switch would not wait for the session: the status is %+v, with the error %v", status, err)
		}
	})
}

func TestADenialHidesNoSignpost(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, testserver.Kinds(), func(s secured.Scene) {
		to := secured.New(s.TB, secured.Shared(s.TB, testserver.Etcd))
		here, there := s.NewAccount(), to.NewAccount()
		m, err := move.Parse(pair(s.URLOf(here), to.URLOf(there)))
		s.Must(err)
		s.Must(m.Start(s.Ctx, move.Options{}))
		if s.Server.Kind() == testserver.ZooKeeper {
			s.Must(fixture.ErrOf(s.ZooKeeperClient().SetACL(s.Namespace+"/_coord/signpost", zk.DigestACL(zk.PermAll, "other", "user"), -1)))
		} else {
			here.Limit(secured.NoAccess)
		}
		s.Denied("a plain URL", fixture.ErrOf(s.TryConnect(s.URLOf(here))), here.Secret)
		s.Denied("a moving URL", fixture.ErrOf(s.TryOpenURL(pair(s.URLOf(here), to.URLOf(there)))), here.Secret)
	})
}
