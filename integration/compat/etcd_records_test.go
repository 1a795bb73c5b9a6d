package compat

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// wantShown checks the id of each lock's holder, as a command shows it, and that each has an age.
func wantShown(t *testing.T, command program, url string, ids map[string]string) {
	var locks []struct {
		Path    string
		Entries []struct {
			ID    string
			Since time.Time
		}
	}
	must(t, json.Unmarshal([]byte(command.run(t, url, "", "locks", "--json")), &locks))
	fixture.Equal(t, "locks", len(locks), len(ids))
	for _, lock := range locks {
		if e := lock.Entries[0]; e.ID != ids[lock.Path] || e.Since.IsZero() {
			t.Errorf("the %s command shows the holder of %s as %+v, want the id %q", command.name, lock.Path, e, ids[lock.Path])
		}
	}
}

// The release takes a token to be one entry's, but the entries of a batch share theirs.
func TestEtcdRecords(t *testing.T) {
	since(t, secondRelease, func(t *testing.T, commit string) {
		old, current := commands(t, commit)
		oldPeer, _ := peers(t, commit)
		f := fixture.New(t, testserver.New(t, testserver.Etcd, testserver.Options{}), time.Minute)
		startPeer(t, oldPeer, f.URL(sessionTimeout)).hold("lock mutex /old holder")
		operator := f.Open()
		f.LockAsHolder(operator, "/alone")

		lease := f.OpenLease(f.Server.Addr(), time.Minute)
		batcher, _ := driver.As[driver.Batcher](lease)
		results, err := batcher.Batch(f.Ctx, []driver.LineCall{
			{Path: "/batched", Join: &driver.JoinRequest{ID: core.NewUUID(), Kind: driver.Lock, Data: []byte("holder")}},
			{Path: "/spared", Join: &driver.JoinRequest{ID: core.NewUUID(), Kind: driver.Lock, Data: []byte("other")}},
		})
		f.Must(err)
		f.Go(func() { _, _ = lease.AwaitLeave(f.Ctx, "/batched", results[0].Line) }) // as a holder does

		for _, path := range []string{"/old", "/alone", "/batched"} {
			f.Revoke(operator, path)
		}
		fixture.AwaitEqual(f, "records of three ages and three ids", 6, f.SideKeys())
		ids := map[string]string{"/old": "holder", "/alone": "holder", "/batched": "holder", "/spared": "other"}
		wantShown(t, old, f.URL(), ids)

		client := f.EtcdClient()
		latest, err := client.Put(f.Ctx, "latest", "")
		f.Must(err)
		f.Must(fixture.ErrOf(client.Compact(f.Ctx, latest.Header.Revision)))
		wantShown(t, current, f.URL(), ids)
		ids["/batched"] = "" // The release had that id from the key's history.
		wantShown(t, old, f.URL(), ids)
	})
}
