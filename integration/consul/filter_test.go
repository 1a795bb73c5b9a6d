package consul

import (
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/subtree"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// Newer servers say when they have left keys out.
func TestFilteredListingIsDenied(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	session := s.relayed()
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/conf/public", nil, coord.CreateParents)))
	s.Must(fixture.ErrOf(session.Mutex("/lock").Lock(s.Ctx)))
	s.stage(s.editing("/v1/kv/", setting("X-Consul-Results-Filtered-By-ACLs", "true")))

	_, _, exportErr := subtree.Export(s.Ctx, session, "/conf", subtree.Snapshot)
	for _, err := range []error{
		exportErr,
		fixture.ErrOf(session.Nodes().Children(s.Ctx, "/conf")),
		fixture.ErrOf(session.Locks(s.Ctx, "/")),
		fixture.ErrOf(session.Mutex("/lock").Participants(s.Ctx)),
		session.Nodes().DeleteTree(s.Ctx, "/conf"),
	} {
		s.WantErr(err, coord.ErrDenied, "left keys out")
	}
}
