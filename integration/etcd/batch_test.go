package etcd

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"google.golang.org/protobuf/proto"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A batcher is a lease whose batches the test puts together.
type batcher struct {
	driver.Lease
	driver.Batcher
	s *scene
}

func (s *scene) openBatcher(hosts []string) batcher {
	lease := s.openLease(hosts, time.Minute)
	batches, _ := driver.As[driver.Batcher](lease)
	return batcher{lease, batches, s}
}

// joinOf returns a join whose data is its path.
func joinOf(path string) driver.LineCall {
	return driver.LineCall{Path: path, Join: &driver.JoinRequest{ID: core.NewUUID(), Kind: driver.Lock, Data: []byte(path)}}
}

func leaveOf(path string, e driver.Entry) driver.LineCall {
	return driver.LineCall{Path: path, Leave: &e}
}

// fullBatch returns as many joins as fit in a batch.
func (b batcher) fullBatch(prefix string) (calls []driver.LineCall) {
	for i := range b.BatchLimit(joinOf(prefix + "/000")) {
		calls = append(calls, joinOf(fmt.Sprintf("%s/%03d", prefix, i)))
	}
	return calls
}

// send makes calls that must all succeed, and returns a leave for each join.
func (b batcher) send(calls ...driver.LineCall) (leaves []driver.LineCall) {
	b.s.Helper()
	results, err := b.Batch(b.s.Ctx, calls)
	b.s.Must(err)
	for i, result := range results {
		if b.s.Must(result.Err); calls[i].Join != nil {
			leaves = append(leaves, leaveOf(calls[i].Path, result.Line[len(result.Line)-1]))
		}
	}
	return leaves
}

// keys counts the keys that start with a path.
func (s *scene) keys(path string) int {
	resp, err := s.operator.Get(s.Ctx, s.Namespace+path, clientv3.WithPrefix(), clientv3.WithCountOnly())
	s.Must(err)
	return int(resp.Count)
}

func TestAFullBatchIsOneWrite(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, versions, newScene, func(s *scene) {
		for _, hosts := range [][]string{s.Server.Addrs(), s.proxy(s.Server.Addr())} {
			b := s.openBatcher(hosts)
			leaves := b.send(b.fullBatch("/orders")...)
			for _, leave := range leaves {
				listed, err := b.List(s.Ctx, leave.Path, 1)
				s.Must(err)
				listed[0].ID = leave.Leave.ID
				fixture.Equal(s, "the entry", fmt.Sprint(*leave.Leave), fmt.Sprint(listed[0]))
				fixture.Equal(s, "the token", leave.Leave.Token, leaves[0].Leave.Token)
			}
			for len(leaves) < b.BatchLimit(leaves[0]) {
				leaves = append(leaves, b.send(b.fullBatch(fmt.Sprint("/orders/more", len(leaves)))...)...)
			}
			most := b.BatchLimit(leaves[0])
			b.send(leaves[:most]...)
			b.send(leaves[most:]...)
			fixture.Equal(s, "keys left", s.keys("/orders"), 0)
		}
	})
}

func TestBatchesShrinkToAServersLimits(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"--max-txn-ops=16", "--max-request-bytes=4096"} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			fixture.OnEach(t, versions, func(t *testing.T, kind testserver.Kind) {
				s := newScene(t, testserver.New(t, kind, testserver.Options{Args: []string{limit}}))
				b := s.openBatcher(s.Server.Addrs())
				for refusals := 0; ; refusals++ {
					calls := b.fullBatch("/orders")
					if len(calls) < 2 || refusals > 4 {
						t.Fatalf("after %d refusals a batch has %d joins", refusals, len(calls))
					}
					if _, err := b.Batch(s.Ctx, calls); err != nil {
						s.WantErr(err, driver.ErrRefused)
						continue
					}
					fixture.Equal(t, "the first batch was refused", refusals > 0, true)
					fixture.Equal(t, "entries", s.keys("/orders"), len(calls))
					return
				}
			})
		})
	}
}

// The answer is larger than gRPC takes by default.
func TestABatchListsLongLinesWhole(t *testing.T) {
	t.Parallel()
	const ahead = 9
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	b := s.openBatcher(s.Server.Addrs())
	for range ahead {
		large := joinOf("/long")
		large.Join.Data = make([]byte, 512<<10)
		fixture.Equal(t, "large joins in a batch", b.BatchLimit(large), 0)
		adder, _ := driver.As[driver.Adder](b.Lease)
		s.Must(fixture.ErrOf(adder.Add(s.Ctx, large.Path, *large.Join)))
	}
	results, err := b.Batch(s.Ctx, []driver.LineCall{joinOf("/long"), joinOf("/long/a")})
	s.Must(err)
	fixture.Equal(t, "the long line", len(results[0].Line), ahead+1)
	fixture.Equal(t, "the line below it", len(results[1].Line), 1)
}

func TestABatchRefusesOnlyTheJoinWithAnotherSpelling(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, versions, newScene, func(s *scene) {
		stock, bare := s.stockSession(), s.Namespace[1:]
		for _, name := range []string{s.Namespace + "/a/", bare + "/b", bare + "/c/", s.Namespace + "/shared"} {
			s.Must(concurrency.NewMutex(stock, name).Lock(s.Ctx))
		}
		calls := []driver.LineCall{joinOf("/a"), joinOf("/b"), joinOf("/c"), joinOf("/shared"), joinOf("/free")}
		results, err := s.openBatcher(s.Server.Addrs()).Batch(s.Ctx, calls)
		s.Must(err)
		for i, call := range calls[:3] {
			s.WantErr(results[i].Err, driver.ErrRefused)
			fixture.Equal(s, "entries of "+call.Path, len(s.Entries(call.Path)), 0)
		}
		fixture.Equal(s, "the shared line", len(results[3].Line), 2)
		fixture.Equal(s, "the free line", len(results[4].Line), 1)
	})
}

func TestABatchWithAStrayOrALostEntryTakesNoEffect(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	b := s.openBatcher(s.Server.Addrs())
	leaves := b.send(joinOf("/a"), joinOf("/b"))
	entry := s.Entries("/a")[0]
	s.Must(b.Leave(s.Ctx, "/a", *leaves[0].Leave))

	s.WantErr(fixture.ErrOf(b.Batch(s.Ctx, leaves)), driver.ErrSendAlone)
	held, err := s.operator.Get(s.Ctx, s.Entries("/b")[0].Key)
	s.Must(err)
	s.Must(fixture.ErrOf(s.operator.Put(s.Ctx, entry.Key, "stray", clientv3.WithLease(clientv3.LeaseID(held.Kvs[0].Lease)))))
	s.WantErr(fixture.ErrOf(b.Batch(s.Ctx, []driver.LineCall{joinOf("/a"), leaves[1]})), driver.ErrSendAlone)
	fixture.Equal(t, "entries of /b", len(s.Entries("/b")), 1)
}

func TestABatchIsSentAgainInANewEpoch(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	b := s.openBatcher(s.Server.Addrs())
	leaves := b.send(joinOf("/a"), joinOf("/b"))
	s.Must(fixture.ErrOf(s.operator.Put(s.Ctx, s.Namespace+"/_coord/fences/"+s.Entries("/a")[0].Session, "")))
	b.send(leaves[0], joinOf("/c"))
	fixture.Equal(t, "entries of /a and /c", fmt.Sprint(s.keys("/a/"), s.keys("/c/")), "0 1")
}

func TestABatchOnAFullServer(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, versions, func(t *testing.T, kind testserver.Kind) {
		s := newSmallScene(t, kind)
		b := s.openBatcher(s.Server.Addrs())
		leaves := b.send(joinOf("/orders/a"), joinOf("/orders/b"))
		s.fill()
		s.wantFull(fixture.ErrOf(b.Batch(s.Ctx, []driver.LineCall{joinOf("/orders/c"), leaves[0]})))
		b.send(leaves...)
		fixture.Equal(t, "entries", s.keys("/orders"), 0)

		ungranted := s.openBatcher(s.Server.Addrs())
		fixture.Equal(t, "joins in a batch", ungranted.BatchLimit(joinOf("/a")), 0)
		results, err := ungranted.Batch(s.Ctx, []driver.LineCall{joinOf("/a"), joinOf("/b")})
		s.Must(err)
		s.WantErr(results[0].Err, driver.ErrSendAlone)
	})
}

func TestABatchThatFillsTheServerIsUndone(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	var full atomic.Bool
	b := s.openBatcher(s.fillingRelay(&full))
	leaves := b.send(joinOf("/orders/a"), joinOf("/held"))
	full.Store(true)
	results, err := b.Batch(s.Ctx, []driver.LineCall{joinOf("/orders/b"), leaves[0]})
	s.Must(err)
	s.wantFull(results[0].Err)
	fixture.Equal(t, "the leave is in doubt", driverr.InDoubt(results[1].Err), true)
	fixture.Equal(t, "entries", s.keys("/orders"), 0)
}

func TestABatchThatShowsARestoreJoinsNoLine(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	var ahead atomic.Int64
	b := s.openBatcher(s.relay(each(func(message proto.Message, pass func(any) error) error {
		if read, ok := message.(*pb.RangeResponse); ok {
			read.Header.Revision += ahead.Load()
		}
		return pass(message)
	})))
	ahead.Store(1 << 40) // The next answer's revision is lower, as after a restore.
	s.Must(fixture.ErrOf(b.List(s.Ctx, "/any", 0)))
	results, err := b.Batch(s.Ctx, []driver.LineCall{joinOf("/orders/a"), joinOf("/orders/b")})
	s.Must(err)
	for _, result := range results {
		s.WantErr(result.Err, driver.ErrUnavailable, "restore")
	}
	fixture.Equal(t, "entries", s.keys("/orders"), 0)
	fixture.Equal(t, "joins in a batch", b.BatchLimit(joinOf("/a")), 0)
}

func TestEntriesThatShareATokenKeepTheirOwnIDs(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Etcd, testserver.Options{}))
	b, operator := s.openBatcher(s.Server.Addrs()), s.Open()
	data, _ := driver.As[driver.EntryData](b.Lease)
	leaves := b.send(joinOf("/revoked/a"), joinOf("/revoked/b"), joinOf("/spared"))
	for _, leave := range leaves[:2] {
		s.Go(func() { _, _ = b.AwaitLeave(s.Ctx, leave.Path, []driver.Entry{*leave.Leave}) }) // as a holder does
		s.Must(data.SetEntryData(s.Ctx, leave.Path, *leave.Leave, []byte("__REVOKE__")))
	}
	fixture.AwaitEqual(s.Fixture, "records of one age and two ids", 3, s.SideKeys())
	latest, err := s.operator.Put(s.Ctx, "latest", "")
	s.Must(err)
	s.Must(fixture.ErrOf(s.operator.Compact(s.Ctx, latest.Header.Revision)))
	wantOwnIDs := func(n int) {
		locks := s.Locks(operator, "/")
		fixture.Equal(t, "locks", len(locks), n)
		for _, lock := range locks {
			if e := lock.Entries[0]; e.ID != lock.Path || e.Revoked != strings.HasPrefix(lock.Path, "/revoked") || e.Since.IsZero() {
				t.Errorf("the holder of %s is shown as %+v", lock.Path, e)
			}
		}
	}
	wantOwnIDs(3)

	s.Must(operator.Evict(s.Ctx, leaves[0].Path, leaves[0].Leave.Token))
	s.WantErr(b.Leave(s.Ctx, leaves[0].Path, *leaves[0].Leave), driver.ErrNoEntry)
	sweeper, _ := driver.As[driver.Sweeper](b.Lease)
	s.Must(sweeper.Sweep(s.Ctx))
	fixture.AwaitEqual(s.Fixture, "records of one age and one id", 2, s.SideKeys())
	wantOwnIDs(2)
	b.send(leaves[1:]...)
	fixture.AwaitEqual(s.Fixture, "records of no entry", 0, s.SideKeys())
}

// After a lost answer, the entries of one batch are found one by one, and can get a cohort each.
func TestCohortsWithOneRangeKeepTheirOwnRecords(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	var lost atomic.Bool
	b := s.openBatcher(s.relay(each(func(message proto.Message, pass func(any) error) error {
		if hasPut(message) && !lost.Swap(true) {
			return rpctypes.ErrGRPCTimeout
		}
		return pass(message)
	})))
	calls := []driver.LineCall{joinOf("/a"), joinOf("/b")}
	fixture.Equal(t, "the batch is in doubt", driverr.InDoubt(fixture.ErrOf(b.Batch(s.Ctx, calls))), true)
	var found []driver.Entry
	for i, call := range calls {
		call.Join.Try++
		line, err := b.Join(s.Ctx, call.Path, *call.Join)
		s.Must(err)
		found = append(found, line...)
		fixture.AwaitEqual(s.Fixture, "records", i+1, s.SideKeys())
	}
	fixture.Equal(t, "the second token", found[1].Token, found[0].Token)
	s.Must(b.Leave(s.Ctx, "/a", found[0]))
	fixture.AwaitEqual(s.Fixture, "records", 1, s.SideKeys())
	s.AwaitAges(s.Open(), "/", 1)
}

func TestALostBatchCostsOneEpoch(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	var lose atomic.Bool
	var turnedAway atomic.Int32
	b := s.openBatcher(s.relay(each(func(message proto.Message, pass func(any) error) error {
		if resp, ok := message.(*pb.TxnResponse); ok && !resp.Succeeded {
			turnedAway.Add(1)
		}
		if hasPut(message) && lose.Swap(false) {
			return rpctypes.ErrGRPCTimeout
		}
		return pass(message)
	})))
	leaves := b.send(joinOf("/a"), joinOf("/b"))
	epochKey := s.Namespace + "/_coord/fences/" + s.Entries("/a")[0].Session
	for lost := range int64(2) {
		calls := b.fullBatch("/orders")[:4]
		lose.Store(true)
		fixture.Equal(t, "the batch is in doubt", driverr.InDoubt(fixture.ErrOf(b.Batch(s.Ctx, calls))), true)
		for _, call := range calls {
			s.Must(b.Leave(s.Ctx, call.Path, driver.Entry{ID: call.Join.ID}))
		}
		epoch, err := s.operator.Get(s.Ctx, epochKey)
		s.Must(err)
		fixture.Equal(t, "new epochs", epoch.Kvs[0].Version, lost+1)
	}

	s.Must(fixture.ErrOf(s.operator.Put(s.Ctx, epochKey, "")))
	turnedAway.Store(0)
	b.send(leaves...)
	fixture.Equal(t, "batches of leaves that were turned away", turnedAway.Load(), 0)
}
