// Package all imports every backend, for programs whose users choose one.
package all

import (
	_ "github.com/coord/coord/backends/consul"     // consul://
	_ "github.com/coord/coord/backends/etcd"       // etcd://
	_ "github.com/coord/coord/backends/kubernetes" // kubernetes://
	_ "github.com/coord/coord/backends/memory"     // mem://
	_ "github.com/coord/coord/backends/postgres"   // postgres://, postgresql://
	_ "github.com/coord/coord/backends/zookeeper"  // zk://, zookeeper://
)
