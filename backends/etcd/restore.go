package etcd

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Sweep asks which keys the lease has.
func (l *lease) Sweep(ctx context.Context) error {
	return l.seats.Sweep(
		func([]string) ([]string, error) { return l.entryKeys(ctx) },
		func(key string) error { return l.removeAny(ctx, key) })
}

func (l *lease) entryKeys(ctx context.Context) (keys []string, err error) {
	err = l.do(ctx, func(v via) error {
		resp, err := send(ctx, v, pb.NewLeaseClient(v.cc).LeaseTimeToLive, &pb.LeaseTimeToLiveRequest{ID: l.id, Keys: true})
		for _, key := range resp.GetKeys() {
			if isOwnEntry(key) {
				keys = append(keys, string(key))
			}
		}
		return err
	})
	return keys, err
}

// removeAny deletes whichever entry has a key now.
func (l *lease) removeAny(ctx context.Context, key string) error {
	resp, err := l.read(ctx, span{key: key}.request())
	if err != nil || len(resp.Kvs) == 0 {
		return err
	}
	return l.remove(ctx, key, resp.Kvs[0].CreateRevision)
}
