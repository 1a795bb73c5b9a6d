// Package zookeeper has the tests that are about ZooKeeper alone. These include the locks,
// nodes and recipes that it shares with Apache Curator and other clients.
package zookeeper
