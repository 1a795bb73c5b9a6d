// Package shipped describes this module's backends. The registry has only the drivers that a
// program imports, and an error about an address must know of the others too.
package shipped

import "slices"

// A Backend is one of the packages under backends.
type Backend struct {
	Package string
	Schemes []string // the usual one first
	Server  string   // empty if there is none
	Ports   []string // where the server usually listens
	Mark    string   // text that only this server's errors have, if there is any
}

// KeywordScheme is the scheme of an address that is a list of keywords, such as "host=db dbname=shop".
const KeywordScheme = "postgres"

// Backends has every backend of this module.
var Backends = []Backend{
	{Package: "zookeeper", Schemes: []string{"zk", "zookeeper"}, Server: "ZooKeeper", Ports: []string{"2181", "2281"}},
	{Package: "etcd", Schemes: []string{"etcd"}, Server: "etcd", Ports: []string{"2379"}, Mark: "etcdserver:"},
	{Package: "consul", Schemes: []string{"consul"}, Server: "Consul", Ports: []string{"8500", "8501"}},
	{Package: "postgres", Schemes: []string{"postgres", "postgresql"}, Server: "PostgreSQL", Ports: []string{"5432", "6432"}, Mark: "SQLSTATE"},
	{Package: "kubernetes", Schemes: []string{"kubernetes"}, Server: "Kubernetes", Ports: []string{"6443"}},
	{Package: "memory", Schemes: []string{"mem"}},
}

// ByScheme returns the backend that registers a scheme, or the zero value.
func ByScheme(scheme string) Backend {
	for _, b := range Backends {
		if slices.Contains(b.Schemes, scheme) {
			return b
		}
	}
	return Backend{}
}

// Schemes returns the schemes of all the backends.
func Schemes() (schemes []string) {
	for _, b := range Backends {
		schemes = append(schemes, b.Schemes...)
	}
	return schemes
}
