package testserver

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"
	"github.com/hashicorp/consul/api"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Fill writes a value to paths, namespace included, with the server's stock client and
// in batches. On ZooKeeper and PostgreSQL they must be new, and come after their parents.
// PostgreSQL must have had a session, which makes the schema.
func (s *Server) Fill(ctx context.Context, value string, paths ...string) error {
	switch s.Kind() {
	case ZooKeeper:
		client, err := s.ZooKeeperClient(ctx)
		if err != nil {
			return err
		}
		defer client.Close()
		return inBatches(paths, 1000, func(path string) any {
			return &zk.CreateRequest{Path: path, Data: []byte(value), Acl: zk.WorldACL(zk.PermAll)}
		}, func(ops []any) error {
			_, err := client.Multi(ops...)
			return err
		})
	case Consul:
		client, err := s.ConsulClient()
		if err != nil {
			return err
		}
		return inBatches(paths, 64, func(path string) *api.KVTxnOp {
			return &api.KVTxnOp{Verb: api.KVSet, Key: strings.TrimPrefix(path, "/"), Value: []byte(value)}
		}, func(ops []*api.KVTxnOp) error {
			ok, resp, _, err := client.KV().Txn(ops, new(api.QueryOptions).WithContext(ctx))
			if err == nil && !ok {
				err = errors.New(resp.Errors[0].What)
			}
			return err
		})
	case Postgres, PgBouncer:
		if err := s.SQL(ctx, Account, "SELECT coord.create_root('')"); err != nil { // The first write of a node makes it.
			return err
		}
		return inBatches(paths, 1000, func(path string) string { return path }, func(batch []string) error {
			const sql = "SELECT coord.create_node(convert_to(path, 'UTF8'), $2, NULL, false) FROM unnest($1::text[]) path"
			return s.SQL(ctx, Account, sql, batch, []byte(value))
		})
	case Kubernetes:
		return errors.ErrUnsupported
	default:
		client, err := s.EtcdClient()
		if err != nil {
			return err
		}
		defer client.Close()
		return inBatches(paths, 128, func(path string) clientv3.Op { return clientv3.OpPut(path, value) }, func(ops []clientv3.Op) error {
			_, err := client.Txn(ctx).Then(ops...).Commit()
			return err
		})
	}
}

func inBatches[Op any](paths []string, size int, op func(path string) Op, commit func([]Op) error) error {
	for batch := range slices.Chunk(paths, size) {
		ops := make([]Op, len(batch))
		for i, path := range batch {
			ops[i] = op(path)
		}
		if err := commit(ops); err != nil {
			return err
		}
	}
	return nil
}
