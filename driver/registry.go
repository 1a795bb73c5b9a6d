package driver

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

var registry = struct {
	sync.RWMutex
	drivers map[string]Driver
}{drivers: map[string]Driver{}}

// Register makes d serve the URLs of a scheme, whose case does not matter.
// Call it from init. It panics if d is nil or the scheme is taken.
func Register(scheme string, d Driver) {
	scheme = strings.ToLower(scheme)
	registry.Lock()
	defer registry.Unlock()
	if d == nil {
		panic("coord: Register of a nil driver for " + scheme)
	}
	if _, taken := registry.drivers[scheme]; taken {
		panic("coord: Register called twice for " + scheme)
	}
	registry.drivers[scheme] = d
}

// Lookup returns the driver registered for a scheme.
func Lookup(scheme string) (Driver, bool) {
	registry.RLock()
	defer registry.RUnlock()
	d, ok := registry.drivers[strings.ToLower(scheme)]
	return d, ok
}

// Schemes returns the registered schemes, sorted.
func Schemes() []string {
	registry.RLock()
	defer registry.RUnlock()
	return slices.Sorted(maps.Keys(registry.drivers))
}
