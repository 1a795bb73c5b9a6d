package main

import (
	"context"
	"slices"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/testserver"
)

// A rig is a server, and all that must be closed before it.
type rig struct {
	*testserver.Server
	cleanUps []func()
}

func newRig(kind testserver.Kind, options testserver.Options) (*rig, error) {
	options.Fsync = true
	server, err := testserver.Start(kind, options)
	return &rig{Server: server}, err
}

func (r *rig) atClose(f func()) { r.cleanUps = append(r.cleanUps, f) }

func (r *rig) close() {
	for _, f := range slices.Backward(r.cleanUps) {
		f()
	}
	_ = r.Close()
}

// proxy returns a new way to the server, which adds the delay.
func (r *rig) proxy() (*faultproxy.Proxy, error) {
	proxy, err := faultproxy.New(r.Addr())
	if err != nil {
		return nil, err
	}
	proxy.Delay(*delay)
	r.atClose(proxy.Close)
	return proxy, nil
}

// route returns the address of a new proxy.
func (r *rig) route() (string, error) {
	proxy, err := r.proxy()
	if err != nil {
		return "", err
	}
	return proxy.Addr(), nil
}

func (r *rig) open(ctx context.Context, addr string) (coord.Session, error) {
	session, err := coord.Open(ctx, r.Kind().URL([]string{addr}, ""))
	if err == nil {
		r.atClose(func() { _ = session.Close() })
	}
	return session, err
}

func (r *rig) openMany(ctx context.Context, addr string, n int) (sessions []coord.Session, err error) {
	sessions = make([]coord.Session, n)
	for i := 0; i < n && err == nil; i++ {
		sessions[i], err = r.open(ctx, addr)
	}
	return sessions, err
}

// each makes n things that stand for n hosts, each with a route of its own.
func each[T any](r *rig, n int, open func(addr string) (T, error)) ([]T, error) {
	all := make([]T, n)
	for i := range all {
		addr, err := r.route()
		if err != nil {
			return nil, err
		}
		if all[i], err = open(addr); err != nil {
			return nil, err
		}
	}
	return all, nil
}
