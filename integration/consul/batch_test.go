package consul

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/consul"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A batching is a scene with a lease behind its relay.
type batching struct {
	*scene
	lease driver.Lease
	driver.Batcher
	txns atomic.Int32
}

func newBatching(s *scene, opts consul.Options) *batching {
	client, err := api.NewClient(&api.Config{Address: s.addr})
	s.Must(err)
	conn, err := consul.FromClient(client, opts).Connect(driver.Config{Namespace: s.Namespace, SessionTimeout: patience, Logger: slog.New(slog.DiscardHandler)})
	s.Must(err)
	s.Cleanup(func() { _ = conn.Close() })
	b := &batching{scene: s}
	b.lease, err = conn.OpenLease(s.Ctx, func(error) {})
	s.Must(err)
	b.Batcher, _ = driver.As[driver.Batcher](b.lease)
	s.stage(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/v1/txn" {
			b.txns.Add(1)
		}
		return false
	})
	return b
}

func joinCall(path string) driver.LineCall {
	var id [16]byte
	_, _ = rand.Read(id[:])
	uuid := fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	return driver.LineCall{Path: path, Join: &driver.JoinRequest{ID: uuid, Kind: driver.Lock, Data: []byte("holder")}}
}

// send requires that a batch takes so many transactions.
func (b *batching) send(txns int32, calls ...driver.LineCall) []driver.LineResult {
	b.Helper()
	b.txns.Store(0)
	results, err := b.Batch(b.Ctx, calls)
	b.Must(err)
	fixture.Equal(b, "transactions", b.txns.Load(), txns)
	return results
}

// joinAll requires that one transaction gives each join an empty line. It returns their leaves.
func (b *batching) joinAll(joins ...driver.LineCall) (leaves []driver.LineCall) {
	b.Helper()
	for i, result := range b.send(1, joins...) {
		if result.Err != nil || len(result.Line) != 1 || result.Line[0].ID != joins[i].Join.ID {
			b.Fatalf("join %d has the line %+v: %v", i, result.Line, result.Err)
		}
		leaves = append(leaves, driver.LineCall{Path: joins[i].Path, Leave: &result.Line[0]})
	}
	return leaves
}

func (b *batching) leaveAll(txns int32, leaves ...driver.LineCall) {
	b.Helper()
	for _, result := range b.send(txns, leaves...) {
		b.Must(result.Err)
	}
}

// keysBelow returns the keys whose names in the namespace have a prefix.
func (s *scene) keysBelow(prefix string) []string {
	keys, _, err := s.ConsulClient().KV().Keys(s.Namespace[1:]+prefix, "", nil)
	s.Must(err)
	return keys
}

func TestAFullBatchIsOneTransaction(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		namespace, path string
		data, least     int
	}{
		"plain":            {"", "/orders/", 0, 10},
		"a deep namespace": {"/a/b/c/d/e", "/f/g/", 0, 4},
		"escaped keys":     {"", "/" + strings.Repeat(strings.Repeat("<", 240)+"/", 4), 0, 4},
		"long ids":         {"", "/", 60_000, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.Consul))
			s.Namespace += c.namespace
			b := newBatching(s, consul.Options{})
			var joins []driver.LineCall
			for len(joins) == 0 || len(joins) < b.BatchLimit(joins[0]) {
				call := joinCall(fmt.Sprintf("%s%02d", c.path, len(joins)))
				call.Join.Data = bytes.Repeat([]byte{'x'}, c.data)
				joins = append(joins, call)
			}
			if len(joins) < c.least {
				t.Errorf("a batch has room for %d joins, want %d or more", len(joins), c.least)
			}
			b.leaveAll(1, b.joinAll(joins...)...)
		})
	}
}

func TestABatchTakesNoStockLock(t *testing.T) {
	t.Parallel()
	b := newBatching(newScene(t, testserver.Shared(t, testserver.Consul)), consul.Options{})
	b.stockLock("/held")
	b.stockLock("/command/.lock")
	calls := []driver.LineCall{joinCall("/held"), joinCall("/free"), joinCall("/command"), joinCall("/other")}
	for i, result := range b.send(2, calls...) {
		if i%2 == 1 {
			b.Must(result.Err)
			continue
		}
		b.WantErr(result.Err, driver.ErrSendAlone)
		b.WantErr(fixture.ErrOf(b.lease.Join(b.Ctx, calls[i].Path, *calls[i].Join)), driver.ErrRefused, "api.Lock")
	}
	fixture.Equal(t, "entries", len(b.keysBelow("/_coord/lines/")), 2)
}

func TestABatchLearnsThatAPathIsANode(t *testing.T) {
	t.Parallel()
	b := newBatching(newScene(t, testserver.Shared(t, testserver.Consul)), consul.Options{})
	b.Must(fixture.ErrOf(b.Open().Nodes().Create(b.Ctx, "/node", nil)))
	results := b.send(2, joinCall("/a"), joinCall("/node"))
	b.Must(results[0].Err)
	b.WantErr(results[1].Err, driver.ErrSendAlone)
	b.joinAll(joinCall("/node"), joinCall("/b"))
}

func TestABatchSeesAnotherSpelling(t *testing.T) {
	t.Parallel()
	b := newBatching(newScene(t, testserver.Shared(t, testserver.Consul)), consul.Options{})
	b.Lock(b.OpenURL(b.Server.URL(b.Namespace+"/app")), "/b")
	results := b.send(2, joinCall("/app/a"), joinCall("/app/b"), joinCall("/app/c"))
	b.Must(results[0].Err)
	b.WantErr(results[1].Err, driver.ErrRefused, "namespace")
	b.Must(results[2].Err)
	fixture.Equal(t, "the refused join's entries", len(b.keysBelow("/_coord/lines/app/b/")), 0)
}

func TestABatchDeletesTheCopyOfARevokedID(t *testing.T) {
	t.Parallel()
	b := newBatching(newScene(t, testserver.Shared(t, testserver.Consul)), consul.Options{})
	leaves := b.joinAll(joinCall("/a"), joinCall("/b"), joinCall("/c"))
	operator := b.Open()
	b.Revoke(operator, "/b")
	b.Revoke(operator, "/c")
	b.leaveAll(2, leaves[:2]...)
	fixture.Equal(t, "copies", b.SideKeys()(), 1)
	b.WantRevoked(operator, "/c") // Its entry has the same token as the two that have left.
}

func TestABatchGivesUpNativeLocks(t *testing.T) {
	t.Parallel()
	b := newBatching(newScene(t, testserver.Shared(t, testserver.Consul)), consul.Options{NativeLocks: true})
	native, _ := driver.As[driver.NativeLocker](b.lease)
	b.stockLock("/n/stock")
	leaves := b.joinAll(joinCall("/n/a"), joinCall("/n/b"), joinCall("/n/stock"), joinCall("/n/untried"))
	for _, call := range leaves[:3] {
		locked, err := native.LockNative(b.Ctx, call.Path, *call.Leave, false)
		b.Must(err)
		fixture.Equal(t, "the native lock of "+call.Path, locked, call.Path != "/n/stock")
	}
	fixture.Equal(t, "the limit for an entry that has failed to lock", b.BatchLimit(leaves[2]), 0)
	b.leaveAll(1, leaves[0], leaves[1], leaves[3])
	fixture.Equal(t, "native keys", strings.Join(b.keysBelow("/n/"), " "), b.Namespace[1:]+"/n/stock")
}

func TestNoJoinIsBatchedJustAfterARestore(t *testing.T) {
	t.Parallel()
	b := newBatching(newScene(t, testserver.New(t, testserver.Consul, testserver.Options{})), consul.Options{})
	leaves := b.joinAll(joinCall("/a"), joinCall("/b"))
	restore, err := b.Server.BackUp()
	b.Must(err)
	b.joinAll(joinCall("/c"), joinCall("/d"))
	b.Must(restore())
	b.Must(fixture.ErrOf(b.lease.List(b.Ctx, "/c", 0))) // It shows the restore.

	fixture.Equal(t, "the limit for a join", b.BatchLimit(joinCall("/c")), 0)
	results := b.send(1, joinCall("/c"), leaves[0])
	b.WantErr(results[0].Err, driver.ErrSendAlone)
	b.Must(results[1].Err)
	fixture.Equal(t, "entries", len(b.keysBelow("/_coord/lines/")), 1)
}

func TestALostBatchCostsOneEpoch(t *testing.T) {
	t.Parallel()
	b := newBatching(newScene(t, testserver.Shared(t, testserver.Consul)), consul.Options{})
	leaves, counting, kv := b.joinAll(joinCall("/a"), joinCall("/b")), *b.rule.Load(), b.ConsulClient().KV()
	epochs := map[uint64]bool{}
	for lost := range 2 {
		b.stage(func(w http.ResponseWriter, r *http.Request) bool {
			b.proxy.ServeHTTP(httptest.NewRecorder(), r)
			return answering("", http.StatusBadGateway, "")(w, r)
		})
		calls := []driver.LineCall{joinCall("/c"), joinCall("/d"), joinCall("/e")}
		if _, err := b.Batch(b.Ctx, calls); err == nil {
			t.Fatal("the batch was answered")
		}
		b.stage(counting)
		for _, call := range calls {
			b.Must(b.lease.Leave(b.Ctx, call.Path, driver.Entry{ID: call.Join.ID}))
			epoch, _, err := kv.Get(b.keysBelow("/_coord/fences/")[0], nil)
			b.Must(err)
			epochs[epoch.ModifyIndex] = true
		}
		fixture.Equal(t, "new epochs", len(epochs), lost+1)
	}

	b.Must(fixture.ErrOf(kv.Put(&api.KVPair{Key: b.keysBelow("/_coord/fences/")[0]}, nil)))
	b.leaveAll(1, leaves...) // The new epoch does not turn them away.
}

func TestManyPathsLeaveNoKeys(t *testing.T) {
	t.Parallel()
	lockManyPaths(t, testserver.Shared(t, testserver.Consul), 500)
}

func TestSoakManyPathsLeaveNoKeys(t *testing.T) {
	fixture.OnlyInSoak(t)
	lockManyPaths(t, testserver.New(t, testserver.Consul, testserver.Options{}), 100_000)
}

func lockManyPaths(t *testing.T, server *testserver.Server, paths int64) {
	t.Helper()
	s := &scene{Fixture: fixture.New(t, server, 5*patience)}
	session := s.Open(coord.WithSessionTimeout(patience))
	var taken atomic.Int64
	var callers sync.WaitGroup
	for range 100 {
		callers.Go(func() {
			for n := taken.Add(1); n <= paths; n = taken.Add(1) {
				hold, err := session.Mutex(fmt.Sprint("/orders/", n)).Lock(s.Ctx)
				if err == nil {
					err = hold.Release()
				}
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	callers.Wait()
	for _, key := range s.keysBelow("/") {
		if !strings.Contains(key, "/_coord/fences/") {
			t.Fatalf("the key %s is left", key)
		}
	}
}
