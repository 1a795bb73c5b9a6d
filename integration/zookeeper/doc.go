// Package zookeeper checks the ZooKeeper backend on servers as they are deployed.
package zookeeper
