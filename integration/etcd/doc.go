// Package etcd checks the etcd backend behind a proxy, on a full server, and on
// servers that answer in ways that they are free to.
package etcd
