package kubernetes

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A waiter far back follows only one entry, and may then learn of its turn from a listing.
func TestAWaiterFarBackIsRefusedOnceThereIsALeader(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	crowd, last := s.open(lasting), s.open(lasting).Mutex("/job")
	s.Lock(crowd, "/job")
	const waiters = 7
	for range waiters {
		s.Go(func() { _, _ = crowd.Mutex("/job").Lock(s.Ctx) })
	}
	s.AwaitLine(last, 1+waiters)
	result := make(chan error, 1)
	s.Go(func() { result <- fixture.ErrOf(last.Lock(s.Ctx)) })
	s.AwaitLine(last, 2+waiters)

	lease := json.RawMessage(`{"metadata": {"name": "job"}, "spec": {"holderIdentity": "them", "leaseDurationSeconds": 600}}`)
	s.Must(s.Server.API(s.Ctx, http.MethodPost, testserver.LeasesPath(s.scope), lease, nil))
	s.Must(crowd.Close())
	s.WantErr(fixture.Receive(s.Fixture, result, "the waiter's answer"), coord.ErrRefused)
}
