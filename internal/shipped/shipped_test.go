package shipped_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	_ "github.com/coord/coord/backends/consul"
	_ "github.com/coord/coord/backends/etcd"
	_ "github.com/coord/coord/backends/kubernetes"
	_ "github.com/coord/coord/backends/memory"
	_ "github.com/coord/coord/backends/postgres"
	_ "github.com/coord/coord/backends/zookeeper"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/shipped"
)

func TestTheListAgreesWithTheRegistry(t *testing.T) {
	if listed := slices.Sorted(slices.Values(shipped.Schemes())); !slices.Equal(listed, driver.Schemes()) {
		t.Fatalf("the list has %q, and the registry has %q", listed, driver.Schemes())
	}
	for _, scheme := range driver.Schemes() {
		d, _ := driver.Lookup(scheme)
		if path := reflect.Indirect(reflect.ValueOf(d)).Type().PkgPath(); !strings.HasSuffix(path, "/backends/"+shipped.ByScheme(scheme).Package) {
			t.Errorf("%s is registered by %s, but listed as %+v", scheme, path, shipped.ByScheme(scheme))
		}
	}
}
