package kubernetes

import (
	"context"
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

// TestConformance is not parallel, since some cases of the suite need a quiet machine.
func TestConformance(t *testing.T) {
	t.Run("kubernetes", func(t *testing.T) {
		conformance.Run(t, harness.Busy(testserver.New(t, testserver.Kubernetes, testserver.Options{RaiseLimits: true})))
	})
}

func TestSoakConformanceWithNativeLocks(t *testing.T) {
	fixture.OnlyInSoak(t)
	h := withFlatPaths(testserver.New(t, testserver.Kubernetes, testserver.Options{RaiseLimits: true}))
	conformance.Run(t, h, conformance.Locks, conformance.Elections)
}

// withFlatPaths returns the harness of Kubernetes with native locks. Those take only paths
// that are names of Leases, so the suite's paths are hashed into such names.
func withFlatPaths(server *testserver.Server) conformance.Harness {
	plain := harness.Busy(server, "native_locks=true")
	flat := func(e conformance.Entry) conformance.Entry {
		return conformance.Entry{Namespace: testserver.Kubernetes.Root(), Path: flatten(e.Namespace, e.Path), Token: e.Token}
	}
	h := plain
	h.Driver = flatDriver{plain.Driver}
	h.DeleteEntry = func(ctx context.Context, e conformance.Entry) error { return plain.DeleteEntry(ctx, flat(e)) }
	h.ExpireLease = func(ctx context.Context, l driver.Lease, e conformance.Entry) error {
		return plain.ExpireLease(ctx, l, flat(e))
	}
	return h
}

func flatten(namespace, path string) string {
	return fmt.Sprintf("/%x", sha256.Sum256([]byte(namespace+path)))
}

type flatDriver struct{ driver.Driver }

func (d flatDriver) Connect(cfg driver.Config) (driver.Conn, error) {
	namespace := cfg.Namespace
	cfg.Namespace = testserver.Kubernetes.Root()
	conn, err := d.Driver.Connect(cfg)
	return flatConn{conn, namespace}, err
}

type flatConn struct {
	driver.Conn
	namespace string
}

func (c flatConn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	l, err := c.Conn.OpenLease(ctx, notify)
	if err != nil {
		return nil, err
	}
	return flatLease{l, l.(driver.NativeLocker), c.namespace}, nil
}

type flatLease struct {
	driver.Lease
	native    driver.NativeLocker
	namespace string
}

func (l flatLease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	return l.Lease.Join(ctx, flatten(l.namespace, path), req)
}

func (l flatLease) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	return l.Lease.List(ctx, flatten(l.namespace, path), detail)
}

func (l flatLease) Leave(ctx context.Context, path string, e driver.Entry) error {
	return l.Lease.Leave(ctx, flatten(l.namespace, path), e)
}

func (l flatLease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	return l.Lease.AwaitLeave(ctx, flatten(l.namespace, path), entries)
}

func (l flatLease) WatchLine(ctx context.Context, path string) (driver.Signal, error) {
	return l.Lease.WatchLine(ctx, flatten(l.namespace, path))
}

func (l flatLease) LockNative(ctx context.Context, path string, e driver.Entry, wait bool) (bool, error) {
	return l.native.LockNative(ctx, flatten(l.namespace, path), e, wait)
}

func (l flatLease) AwaitNativeLoss(ctx context.Context, path string, e driver.Entry) error {
	return l.native.AwaitNativeLoss(ctx, flatten(l.namespace, path), e)
}
