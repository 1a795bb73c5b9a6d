package roundtrips

import (
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// etcd and Consul remember deleted keys, and each join's listing walks past them.

const acquisitions = 50

// takeInTurn takes one lock many times, and calls held during each hold.
func takeInTurn(t *testing.T, server *testserver.Server, held func() error) {
	t.Helper()
	session, err := coord.Open(t.Context(), server.URL(""))
	fixture.Must(t, err)
	defer func() { fixture.Must(t, session.Close()) }()
	for range acquisitions {
		hold, err := session.Mutex("/lock").Lock(t.Context())
		fixture.Must(t, err)
		fixture.Must(t, held())
		fixture.Must(t, hold.Release())
	}
}

func TestEtcdRemembersOneKeyOfManyAcquisitions(t *testing.T) {
	t.Parallel()
	server := testserver.New(t, testserver.Etcd, testserver.Options{})
	client, err := server.EtcdClient()
	fixture.Must(t, err)
	defer client.Close()
	keys := map[string]int{}
	takeInTurn(t, server, func() error {
		resp, err := client.Get(t.Context(), "/lock/", clientv3.WithPrefix())
		if err == nil {
			keys[string(resp.Kvs[0].Key)]++
		}
		return err
	})
	if len(keys) != 1 {
		t.Errorf("the entries had the keys %v, want one", keys)
	}
}

func TestConsulRemembersFewKeysOfManyAcquisitions(t *testing.T) {
	t.Parallel()
	server := testserver.New(t, testserver.Consul, testserver.Options{})
	client, err := server.ConsulClient()
	fixture.Must(t, err)
	var keys []string
	takeInTurn(t, server, func() error {
		line, _, err := client.KV().Keys("_coord/lines/lock/", "", nil)
		keys = append(keys, line...)
		return err
	})
	// An empty listing has the index of a deleted key under it, or else the latest.
	index := func(prefix string) uint64 {
		_, meta, err := client.KV().Keys(prefix, "", nil)
		fixture.Must(t, err)
		return meta.LastIndex
	}
	_, err = client.KV().Put(&api.KVPair{Key: "latest"}, nil)
	fixture.Must(t, err)
	remembered := map[uint64]bool{}
	for _, key := range keys {
		for index(key) == index("latest") {
			key = key[:strings.LastIndexByte(key[:len(key)-1], '.')+1]
		}
		remembered[index(key)] = true
	}
	if len(keys) != acquisitions || len(remembered) > 16 {
		t.Errorf("Consul remembers %d of %d entries, want 16 at most of %d", len(remembered), len(keys), acquisitions)
	}
}
