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
	"github.com/coord/coord/rig/testserver"
)

func pair(from, to *url.URL) string { return from.String() + " to " + to.String() }

// atShortNotice has a switch wait less, and sessions read the signpost more often.
func atShortNotice(ctx context.Context) context.Context { return signpost.WithNotice(ctx, time.Second) }

func TestAMoveWithTheLeastRights(t *testing.T) {
	kinds := testserver.Kinds()
	on(t, kinds, func(s scene) {
		s.Ctx = atShortNotice(s.Ctx)
		to := newScene(s.TB, kinds[(slices.Index(kinds, s.kind())+1)%len(kinds)])
		here, there := s.newAccount(), to.newAccount()
		wrong := there
		wrong.secret = "00000000-0000-4000-8000-000000000000"
		m, err := move.Parse(pair(s.url(here), to.url(there)))
		s.Must(err)
		s.Must(m.Start(s.Ctx, move.Options{}))
		session := s.OpenURL(pair(s.url(here), to.url(there)))
		s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/a/b", []byte("data"), coord.CreateParents)))

		mistaken := s.OpenURL(pair(s.url(here), to.url(wrong)))
		s.Eventually("the wrong password to show", func() bool {
			status, err := m.Status(s.Ctx)
			s.Must(err)
			fmt.Fprintf(s.told, "%+v\n", status)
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
		s.lock(to.open(to.url(there)))

		_, refusal := s.tryOpen(s.url(here))
		s.WantErr(refusal, coord.ErrMoved)
		fmt.Fprintln(s.told, straggler, refusal)
		for _, a := range []account{here, there, wrong} {
			s.keptSecret(a.secret)
		}
	})
}

func TestASessionThatMayOnlyReadFollowsAMove(t *testing.T) {
	on(t, testserver.Kinds(), func(s scene) {
		s.Ctx = atShortNotice(s.Ctx)
		to := newScene(s.TB, testserver.Etcd)
		here, there := s.newAccount(), to.newAccount()
		m, err := move.Parse(pair(s.url(here), to.url(there)))
		s.Must(err)
		s.Must(m.Start(s.Ctx, move.Options{}))
		var reader coord.Session
		if s.kind() == testserver.ZooKeeper { // Rights are on each node, and anyone may read the signpost.
			reader = s.OpenURL(pair(s.url(account{user: "auditor", secret: "other"}), to.url(there)))
		} else {
			auditor := s.newAccount()
			auditor.limit(readOnly)
			reader = s.OpenURL(pair(s.url(auditor), to.url(there)))
		}

		// It has no pass, so nothing would keep its writes from landing on FROM after the switch.
		for _, err := range []error{fixture.ErrOf(reader.Nodes().Create(s.Ctx, "/n", nil)), fixture.ErrOf(reader.Mutex(path).Lock(s.Ctx))} {
			if s.WantErr(err, coord.ErrDenied); !strings.Contains(err.Error(), "may only read") {
				s.Errorf("the write was sent, and got %q", err)
			}
		}
		s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})))
		s.Must(fixture.ErrOf(to.open(to.url(there)).Nodes().Create(s.Ctx, "/on-to", nil)))
		s.Eventually("the reader to follow", func() bool {
			there, err := reader.Nodes().Exists(s.Ctx, "/on-to")
			s.Must(err)
			return there
		})
	})
}

func TestASessionThatGetsItsRightsBackTakesAPassBeforeItWrites(t *testing.T) {
	on(t, []testserver.Kind{testserver.Etcd, testserver.Consul}, func(s scene) {
		to := newScene(s.TB, testserver.Etcd)
		here, there := s.newAccount(), to.newAccount()
		moving := pair(s.url(here), to.url(there))
		m, err := move.Parse(moving)
		s.Must(err)
		s.Must(m.Start(s.Ctx, move.Options{}))
		here.limit(readOnly)
		session := s.OpenURL(moving)
		here.limit(readWrite)

		s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/n", nil)))
		if status, err := m.Status(s.Ctx); err != nil || len(status.Sessions) != 1 {
			s.Errorf("a switch would not wait for the session: the status is %+v, with the error %v", status, err)
		}
	})
}

func TestADenialHidesNoSignpost(t *testing.T) {
	on(t, testserver.Kinds(), func(s scene) {
		to := newScene(s.TB, testserver.Etcd)
		here, there := s.newAccount(), to.newAccount()
		m, err := move.Parse(pair(s.url(here), to.url(there)))
		s.Must(err)
		s.Must(m.Start(s.Ctx, move.Options{}))
		if s.kind() == testserver.ZooKeeper {
			s.Must(fixture.ErrOf(s.zooKeeperAdmin().SetACL(s.Namespace+"/_coord/signpost", zk.DigestACL(zk.PermAll, "other", "user"), -1)))
		} else {
			here.limit(noAccess)
		}
		s.denied("a plain URL", fixture.ErrOf(s.tryOpen(s.url(here))), here.secret)
		s.denied("a moving URL", fixture.ErrOf(s.TryOpenURL(pair(s.url(here), to.url(there)))), here.secret)
	})
}
