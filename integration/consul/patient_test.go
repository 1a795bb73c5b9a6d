package consul

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A waiter far back follows only one entry, which says nothing of its own kind.
func TestNativeWriterBehindReadersWaitsForAStockLock(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	readers, writer := s.rwLock(s.Open(), "/x").Reader(), s.rwLock(s.OpenURL(s.URL("native_locks=true")), "/x").Writer()
	holds := make([]coord.Hold, 8)
	for i := range holds {
		var err error
		holds[i], err = readers.Lock(s.Ctx)
		s.Must(err)
	}
	result := make(chan error, 1)
	s.Go(func() { result <- fixture.ErrOf(writer.Lock(s.Ctx)) })
	s.AwaitLine(readers, len(holds)+1)
	stock := s.stockLock("/x")
	time.Sleep(time.Second) // After a very short wait, the look that the join took still counts.
	for _, hold := range holds {
		s.Must(hold.Release())
	}
	select {
	case err := <-result:
		t.Fatalf("the writer has not waited for api.Lock: %v", err)
	case <-time.After(time.Second):
	}
	s.Must(stock.Unlock())
	s.Must(fixture.Receive(s.Fixture, result, "the writer's turn"))
}

func TestLockAfterARestoreSpendsNoRetriesInVain(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, testserver.New(t, testserver.Consul, testserver.Options{}), patience)
	session := f.Open(coord.WithSessionTimeout(6*time.Second), coord.WithRetryPolicy(coord.RetryNTimes(5, time.Millisecond)))
	restore, err := f.Server.BackUp()
	f.Must(err)
	f.Must(fixture.ErrOf(session.Nodes().Create(f.Ctx, "/lost", nil)))
	f.WantErr(fixture.ErrOf(session.Nodes().Get(f.Ctx, "/absent")), coord.ErrNoNode)
	f.Must(restore())
	f.WantErr(fixture.ErrOf(session.Nodes().Get(f.Ctx, "/lost")), coord.ErrNoNode)
	f.Must(fixture.ErrOf(session.Mutex("/lock").Lock(f.Ctx)))
}

// The relay plays a newer server, to a token that may read /conf but not the parents' counters.
func TestHiddenCountersDenyNoListing(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	s.Must(fixture.ErrOf(s.Open().Nodes().Create(s.Ctx, "/conf/public", nil, coord.CreateParents)))
	const deniedWrites = `{"Errors": [{"OpIndex": 3, "What": "Permission denied"}, {"OpIndex": 4, "What": "Permission denied"}]}`
	hidden := s.editing("/v1/kv"+s.Namespace+"/_coord/children/", setting("X-Consul-Results-Filtered-By-ACLs", "true"))
	s.stage(func(w http.ResponseWriter, r *http.Request) bool {
		return answering("/v1/acl/token/self", http.StatusOK, "{}")(w, r) || hidden(w, r) ||
			strings.Contains(string(bodyOf(r)), "delete-tree") && answering("/v1/txn", http.StatusConflict, deniedWrites)(w, r)
	})
	s.Must(fixture.ErrOf(s.relayed().Nodes().Children(s.Ctx, "/conf")))
}
