package discovery

import (
	"fmt"
	"iter"
	"slices"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/discovery"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/meter"
	"github.com/coord/coord/rig/testserver"
)

// costOfChange returns what one watcher pays when an instance joins a service of that size. Each figure
// is the median of several changes, since a renewal or a late request may fall in any of them.
func (s scene) costOfChange(size int) meter.Reading {
	name := fmt.Sprint("of-", size)
	dir := registryPath + "/" + name
	s.Must(fixture.ErrOf(s.witness.Nodes().Create(s.Ctx, dir, nil, coord.CreateParents)))
	paths := make([]string, size)
	for i := range paths {
		paths[i] = fmt.Sprintf("%s%s/%04d", s.Namespace, dir, i)
	}
	const stored = `{"name":"api","id":"0000","address":"192.0.2.1","port":8080,"sslPort":null,"payload":null,"registrationTimeUTC":1700000000000,` +
		`"serviceType":"DYNAMIC","uriSpec":null,"enabled":true,"coord":{"claim":"AAAAAAAAAAAAAAAAAAAAAAAAAA"}}`
	s.Must(s.Server.Fill(s.Ctx, stored, paths...))

	m, err := meter.Start(s.Server)
	s.Must(err)
	s.Cleanup(m.Close)
	watcher := s.OpenURL(s.Server.Kind().URL([]string{m.Addr()}, s.Namespace, longLease))
	next, stop := iter.Pull2(s.registryOn(watcher).Watch(s.Ctx, name))
	defer stop()
	await := func(want int) {
		if instances, err, _ := next(); len(instances) != want {
			s.Fatalf("the watch gave %d instances and the error %v, want %d", len(instances), err, want)
		}
	}
	start := m.Measure(func() { await(size) })

	registry := s.registry()
	const changes = 9
	var requests, bytes [changes]int64
	for i := range changes {
		cost := m.Measure(func() {
			s.Must(fixture.ErrOf(registry.Register(s.Ctx, discovery.Instance{Name: name, ID: fmt.Sprint("new-", i), Address: "192.0.2.1", Port: 8080})))
			await(size + i + 1)
		})
		requests[i], bytes[i] = cost.Requests, cost.Bytes
	}
	slices.Sort(requests[:])
	slices.Sort(bytes[:])
	change := meter.Reading{Requests: requests[changes/2], Bytes: bytes[changes/2]}
	s.Logf("%d instances: to start %+v, for a change %+v", size, start, change)
	return change
}

func TestAChangeCostsNoMoreInALargerService(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s scene) {
		small, large := s.costOfChange(100), s.costOfChange(1000)
		if large.Requests > small.Requests+2 {
			s.Errorf("a change takes %d requests, against %d", large.Requests, small.Requests)
		}
		growth := int64(2)
		if s.Server.Kind() == testserver.Consul { // It can only send the whole service again.
			growth = 15
		}
		if large.Bytes > growth*small.Bytes {
			s.Errorf("a change takes %d bytes, against %d", large.Bytes, small.Bytes)
		}
	})
}
