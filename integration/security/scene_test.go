package security

import (
	"testing"

	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { fixture.Main(m) }

var allKinds = append(testserver.Kinds(), testserver.Etcd34)
