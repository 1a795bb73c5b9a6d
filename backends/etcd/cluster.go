package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/onecluster"
)

// A cluster's id is a hash of its first members' peer URLs, so two clusters that were started
// with the same flags have the same id. Such a twin is known by its not having our lease.

func clusterName(id uint64, twin bool) string {
	if twin {
		return fmt.Sprintf("another cluster with the id %x", id)
	}
	return fmt.Sprintf("cluster %x", id)
}

// heardFrom refuses a reply of another cluster than the link's first reply, and drops the link.
func (k *link) heardFrom(cluster uint64) error {
	if cluster == 0 || k.cluster.CompareAndSwap(0, cluster) || k.cluster.Load() == cluster {
		return nil
	}
	k.cancel()
	return fmt.Errorf("%w: the host %s has answered for the clusters %x and %x, which would each have a holder; give the proxy the members of one cluster only",
		driver.ErrRefused, cmp.Or(k.host, "of the client"), k.cluster.Load(), cluster)
}

// admit checks that a new link leads to the same cluster as the other hosts.
func (c *conn) admit(k *link) error {
	id := k.cluster.Load()
	if id == 0 { // A proxy that wants a login. It is asked after that.
		return nil
	}
	_, twin := c.twins.Load(onecluster.Host{Name: k.host, Addr: k.host})
	err := c.clusters.Admit(k.host, clusterName(id, twin))
	if err != nil && (twin || id != c.home.Load()) { // In its own cluster a session can still clean up.
		return err
	}
	c.home.Store(id)
	return nil
}

// identify is a [onecluster.Ask].
func (c *conn) identify(ctx context.Context, host onecluster.Host) (string, error) {
	k, err := c.dial(ctx, host)
	if err != nil {
		return "", err
	}
	defer k.cancel()
	c.mu.Lock()
	v, lease := via{k, c.token}, c.newestLease.Load()
	c.mu.Unlock()
	known, err := knowsLease(ctx, v, lease)
	if err != nil {
		_, _ = isMember(ctx, via{link: k}) // A member names its cluster to those who have no login too.
	}
	if id := k.cluster.Load(); id != 0 && id != c.home.Load() {
		return clusterName(id, false), nil
	}
	if errors.Is(err, errStaleToken) && c.cfg.User != "" {
		if v.token, err = c.authenticate(ctx, v); err == nil {
			known, err = knowsLease(ctx, v, lease)
		}
	}
	switch id := k.cluster.Load(); {
	case err != nil:
		return "", err
	case id == 0:
		return "", errors.New("the host names no cluster")
	case known || id != c.home.Load():
		c.twins.Delete(host)
		return clusterName(id, false), nil
	}
	if err := c.confirmTwin(ctx, v, lease); err != nil {
		return "", err
	}
	c.twins.Store(host, nil)
	return clusterName(k.cluster.Load(), true), nil
}

// confirmTwin returns nil if a host surely lacks a lease that is alive. A member may merely have
// been behind, or the lease may have ended, so the host is asked between two answers of our own.
func (c *conn) confirmTwin(ctx context.Context, other via, lease int64) error {
	expect := func(v via, want bool) error {
		known, err := knowsLease(ctx, v, lease)
		if err == nil && known != want {
			return errors.New("the lease shows nothing")
		}
		return err
	}
	alive := func(v via) error { return expect(v, true) }
	if err := c.do(ctx, alive); err != nil {
		return err
	}
	// This needs a quorum, which a deposed leader lacks.
	_, err := send(ctx, other, pb.NewKVClient(other.cc).Range, &pb.RangeRequest{Key: []byte(c.epochKeyOf(lease)), CountOnly: true})
	if err != nil {
		return err
	}
	if err := expect(other, false); err != nil {
		return err
	}
	return c.do(ctx, alive)
}

func knowsLease(ctx context.Context, v via, id int64) (bool, error) {
	left, err := send(ctx, v, pb.NewLeaseClient(v.cc).LeaseTimeToLive, &pb.LeaseTimeToLiveRequest{ID: id})
	return err == nil && left.GrantedTTL > 0, err
}
