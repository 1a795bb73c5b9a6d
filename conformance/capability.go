package conformance

import (
	"strings"

	"github.com/coord/coord/driver"
)

// A capability is a set of things that a case may need.
type capability uint

const (
	canExpire capability = 1 << iota
	canDelete
	canRestart
	canLoseQuorum
	hasNodes
	hasEntryData
	hasNativeLock
	// quietMachine is for a case that keeps a short lease, which the load of other
	// cases could make it lose. The runner provides it.
	quietMachine
)

func (c capability) String() string {
	var names []string
	for i, name := range []string{
		"Harness.ExpireLease", "Harness.DeleteEntry", "Harness.Restart", "Harness.LoseQuorum",
		"driver.Nodes", "driver.EntryData", "driver.NativeLocker",
	} {
		if c&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " and ")
}

func (c capability) when(present bool) capability {
	if present {
		return c
	}
	return 0
}

// optionalInterfaces returns those that a lease implements.
func optionalInterfaces(l driver.Lease) capability {
	_, nodes := l.(driver.Nodes)
	_, data := l.(driver.EntryData)
	_, native := l.(driver.NativeLocker)
	return hasNodes.when(nodes) | hasEntryData.when(data) | hasNativeLock.when(native)
}

// probe opens one session to see what the backend can do. If that fails, there is
// one message instead of one for each case.
func (h Harness) probe() (capability, error) {
	found := make(chan capability, 1)
	err := testCase{
		rule: "the driver opens a session with the harness's settings",
		run:  func(e *env) { found <- optionalInterfaces(e.open("probe").tap.newestLease()) },
	}.check(h)
	if err != nil {
		return 0, err
	}
	return <-found | canExpire.when(h.ExpireLease != nil) | canDelete.when(h.DeleteEntry != nil) |
		canRestart.when(h.Restart != nil) | canLoseQuorum.when(h.LoseQuorum != nil), nil
}
