package sessions

import (
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// If a backend lost an ability, the suite would only skip its cases.
func TestAbilities(t *testing.T) {
	t.Parallel()
	const (
		lines = port.HasEntryData | port.HasSurveyor | port.HasEvictor | port.HasMover | port.HasSignpostFinder
		nodes = lines | port.HasAdder | port.HasNodes | port.HasTransactor | port.HasFeeder | port.HasCopier

		inMemory   = nodes | port.HasCreationChecker | port.HasNodeLocker | port.HasChildFeeder
		zookeeper  = nodes | port.HasLeaseChecker | port.HasChildFeeder | port.HasSweeper | port.HasScaffolder | port.HasBatcher
		etcd       = inMemory | port.HasBatcher | port.HasSweeper | port.HasForgetful | port.HasSnapshotFeeder
		consul     = nodes | port.HasCreationChecker | port.HasNodeLocker | port.HasSweeper | port.HasForgetful | port.HasBatcher
		postgres   = inMemory | port.HasLeaseChecker | port.HasSweeper | port.HasForgetful | port.HasReaper | port.HasBatcher
		kubernetes = lines | port.HasReaper
	)
	native := []string{"native_locks=true"}
	for name, backend := range map[string]struct {
		kind   testserver.Kind // or none, for memory
		params []string
		want   port.Abilities
	}{
		"memory":                       {"", nil, inMemory | port.HasBatcher},
		"zookeeper":                    {testserver.ZooKeeper, nil, zookeeper},
		"etcd":                         {testserver.Etcd, nil, etcd},
		"consul":                       {testserver.Consul, nil, consul},
		"consul with native locks":     {testserver.Consul, native, consul | port.HasNativeLocker},
		"postgres":                     {testserver.Postgres, nil, postgres},
		"kubernetes":                   {testserver.Kubernetes, nil, kubernetes},
		"kubernetes with native locks": {testserver.Kubernetes, native, kubernetes | port.HasNativeLocker},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := memory.NewURL()
			if backend.kind != "" {
				url = testserver.Shared(t, backend.kind).URL("", backend.params...)
			}
			session, err := coord.Open(t.Context(), url)
			fixture.Must(t, err)
			defer session.Close()
			if has := port.Of(core.Of(session).Lease().Facts().Origin).Facts().Abilities; has != backend.want {
				t.Errorf("it lacks %q, and also has %q", backend.want&^has, has&^backend.want)
			}
		})
	}
}
