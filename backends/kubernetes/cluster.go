package kubernetes

import (
	"context"
	"errors"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/onecluster"
)

// A Role for leases can read nothing that names the cluster. So sessions that have several API
// servers keep one empty Lease in the Kubernetes namespace, and know the cluster by its UID.
var markerName = kindCluster.prefix() + "id"

// readMarker makes the marker if there is none. A vital request's failure drops the link.
func (c *client) readMarker(ctx context.Context, k *link, vital bool) (cluster string, _ error) {
	get, create := getting(markerName), creating(newObject(kindCluster, markerName))
	get.only, get.vital, create.only, create.vital = k, vital, k, vital
	o, err := c.object(ctx, get)
	if errors.Is(err, errAbsent) {
		o, err = c.object(ctx, create)
	}
	if errors.Is(err, errConflict) {
		o, err = c.object(ctx, get)
	}
	if err != nil {
		return "", driver.NotApplied(err)
	}
	return "cluster " + o.UID, nil
}

// identify is a [onecluster.Ask].
func (c *client) identify(ctx context.Context, host onecluster.Host) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	k := &link{server: slices.Index(c.hosts, host.Name), pool: c.newPool(ctx, host.Addr), ctx: ctx, cancel: cancel}
	cluster, err := c.readMarker(ctx, k, false)
	if home := c.home.Load(); err == nil && (home == nil || *home == cluster) {
		err = c.checkClone(ctx, k, host)
		cluster = c.nameOf(host, cluster)
	}
	return cluster, err
}

// checkClone finds out whether a host's cluster is a copy of ours, as from a snapshot of its etcd.
// A copy has the same marker, but lacks a session that our cluster still has afterwards.
func (c *client) checkClone(ctx context.Context, k *link, host onecluster.Host) error {
	session := c.newestSession.Load()
	if session == nil {
		return nil
	}
	there := getting(*session)
	there.only = k
	if o, err := c.find(ctx, there); err != nil {
		return err
	} else if o != nil {
		c.clones.Delete(host)
		return nil
	}
	o, err := c.find(ctx, getting(*session))
	if o != nil {
		c.clones.Store(host, nil)
	}
	return err
}

func (c *client) nameOf(host onecluster.Host, cluster string) string {
	if _, clone := c.clones.Load(host); clone {
		return "another " + cluster
	}
	return cluster
}

// admit checks, before a link's first request, that it leads to the same cluster as the other servers.
func (c *client) admit(ctx context.Context, k *link, vital bool) error {
	if len(c.servers) == 1 || k.admitted.Load() {
		return nil
	}
	cluster, err := c.readMarker(ctx, k, vital)
	if err != nil {
		return err
	}
	host := c.hosts[k.server]
	cluster = c.nameOf(onecluster.Host{Name: host, Addr: host}, cluster)
	err = c.clusters.Admit(host, cluster)
	if home := c.home.Load(); err != nil && (home == nil || *home != cluster) { // In its own cluster a session can still clean up.
		c.drop(k)
		return err
	}
	c.home.Store(&cluster)
	k.admitted.Store(true)
	return nil
}
