// Package etcd has the tests that are about etcd alone.
package etcd
