package main

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/hashicorp/consul/api"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/testserver"
)

const sessionTimeout = 15 * time.Second

// A locker takes the lock at a path, on a session that is already open.
type locker func(ctx context.Context, path string) (unlock func() error, err error)

func ourLocker(session coord.Session) locker {
	return func(ctx context.Context, path string) (func() error, error) {
		hold, err := session.Mutex(path).Lock(ctx)
		if err != nil {
			return nil, err
		}
		return hold.Release, nil
	}
}

// A stockClient is a session of a backend's own Go client.
type stockClient struct {
	lock  locker
	write func(ctx context.Context, value string) error
}

var stock = map[testserver.Kind]struct {
	name string
	open func(ctx context.Context, r *rig, addr string) (stockClient, error)
}{
	testserver.ZooKeeper: {"zk.Lock", openZooKeeper},
	testserver.Etcd:      {"concurrency.Mutex", openEtcd},
	testserver.Consul:    {"api.Lock", openConsul},
	testserver.Postgres:  {"a lock row", openLockRow},
}

type quiet struct{}

func (quiet) Printf(string, ...any) {}

func openZooKeeper(_ context.Context, r *rig, addr string) (stockClient, error) {
	conn, _, err := zk.Connect([]string{addr}, sessionTimeout, zk.WithLogger(quiet{}))
	if err != nil {
		return stockClient{}, err
	}
	r.atClose(conn.Close)
	_, _, err = conn.Exists("/") // Connect does not wait.
	return stockClient{
		lock: func(_ context.Context, path string) (func() error, error) {
			lock := zk.NewLock(conn, path, zk.WorldACL(zk.PermAll))
			return lock.Unlock, lock.Lock()
		},
		write: func(_ context.Context, value string) error {
			_, err := conn.Set("/", []byte(value), -1)
			return err
		},
	}, err
}

func openEtcd(ctx context.Context, r *rig, addr string) (stockClient, error) {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{addr}, Logger: zap.NewNop(), Context: ctx})
	if err != nil {
		return stockClient{}, err
	}
	r.atClose(func() { _ = client.Close() })
	session, err := concurrency.NewSession(client, concurrency.WithTTL(int(sessionTimeout.Seconds())))
	return stockClient{
		lock: func(ctx context.Context, path string) (func() error, error) {
			mutex := concurrency.NewMutex(session, path)
			return func() error { return mutex.Unlock(ctx) }, mutex.Lock(ctx)
		},
		write: func(ctx context.Context, value string) error {
			_, err := client.Put(ctx, "/write", value)
			return err
		},
	}, err
}

func openConsul(_ context.Context, r *rig, addr string) (stockClient, error) {
	client, err := api.NewClient(&api.Config{Address: addr, Transport: &http.Transport{MaxIdleConnsPerHost: 1024}})
	if err != nil {
		return stockClient{}, err
	}
	session, _, err := client.Session().CreateNoChecks(&api.SessionEntry{TTL: sessionTimeout.String()}, nil)
	if err != nil {
		return stockClient{}, err
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		_ = client.Session().RenewPeriodic(sessionTimeout.String(), session, nil, stop) // Lock reports a dead session.
	}()
	r.atClose(func() {
		close(stop)
		<-stopped
	})
	return stockClient{
		lock: func(ctx context.Context, path string) (func() error, error) {
			lock, err := client.LockOpts(&api.LockOptions{Key: strings.TrimPrefix(path, "/"), Session: session})
			if err != nil {
				return nil, err
			}
			if lost, err := lock.Lock(ctx.Done()); lost == nil {
				return nil, cmp.Or(err, ctx.Err())
			}
			return lock.Unlock, nil
		},
		write: func(_ context.Context, value string) error {
			_, err := client.KV().Put(&api.KVPair{Key: "write", Value: []byte(value)}, nil)
			return err
		},
	}, nil
}
