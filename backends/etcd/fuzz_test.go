package etcd

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// Only a key that is named after its own lease stands in line, and its entry
// leads back to that key.
func FuzzParseEntry(f *testing.F) {
	for _, name := range []string{"7b", "7b_coord_seat0.lock", "7b_coord_seat12.read.4", "7b/7b", "7c", "7b_coord_seat", ""} {
		f.Add(name, true)
		f.Add(name, false)
	}
	f.Fuzz(func(t *testing.T, name string, leased bool) {
		const dir = "/ns/a/"
		kv := &mvccpb.KeyValue{Key: []byte(dir + name), CreateRevision: 9}
		if leased {
			kv.Lease = 0x7b
		}
		c, ok := parseEntry(dir, kv)
		if want := leased && strings.HasPrefix(name, "7b") && !strings.Contains(name, "/"); ok != want {
			t.Fatalf("%q is an entry: %t, want %t", name, ok, want)
		}
		if ok && (keyOf(dir, c.Entry) != dir+name || c.Token != 9) {
			t.Errorf("%q is read as %+v", name, c)
		}
	})
}

// A cohort is read as it was written, whatever other key lies beside it.
func FuzzParseRecords(f *testing.F) {
	f.Add(uint32(5), uint16(3), int64(1700000000000), "7", "id")
	f.Add(uint32(5), uint16(9), int64(1), "6-7", "2")
	f.Add(uint32(0), uint16(0), int64(-1), "-", "")
	f.Fuzz(func(t *testing.T, first uint32, more uint16, joined int64, other, value string) {
		dir, c := recordsDir("/ns", 0x7b), cohort{int64(first), int64(first) + int64(more), time.UnixMilli(joined)}
		name, encoded := c.encode(int(more))
		own := &mvccpb.KeyValue{Key: []byte(dir + name), Value: encoded}
		alone := parseRecords([]*mvccpb.KeyValue{own})
		if !alone.joined(c.first).Equal(c.joined) || !alone.joined(c.last).Equal(c.joined) ||
			!alone.joined(c.first-1).IsZero() || !alone.joined(c.last+1).IsZero() {
			t.Errorf("%+v is read as %+v", c, alone)
		}
		both := parseRecords([]*mvccpb.KeyValue{own, {Key: []byte(dir + other), Value: []byte(value)}})
		if !slices.Contains(both.cohorts, c) || len(both.cohorts)+len(both.originals) > 2 {
			t.Errorf("%+v beside %q is read as %+v", c, other, both)
		}
	})
}

// A survey must not pass over a name that is an entry's.
func FuzzMayBeEntry(f *testing.F) {
	f.Add(int64(0x7b), "_coord_seat3.lock")
	f.Add(int64(0x694d9a8f3c1b2e05), "-theirs")
	f.Fuzz(func(t *testing.T, lease int64, suffix string) {
		hex := strconv.FormatInt(lease, 16)
		if lease > 0 && (!mayBeEntry(hex) || !mayBeEntry(hex+ownMark+"0.lock") || lease >= 1<<32 && !mayBeEntry(hex+suffix)) {
			t.Errorf("an entry of the lease %s is passed over", hex)
		}
	})
}
