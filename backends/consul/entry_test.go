package consul

import (
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
)

func TestSharedPrefix(t *testing.T) {
	const (
		other = "0100.bbbb.0.x.0.lock"
		first = "0110.aaaa.0.y.0.lock"
		next  = "0111.aaaa.1.z.0.lock"
	)
	for _, c := range []struct {
		name    string
		entries []driver.Entry
		want    string
	}{
		{"one seat, used twice", []driver.Entry{{Name: other}, {Name: "0100.bbbb.0.xy.0.lock"}}, "0100"},
		{"a waiter behind another session", []driver.Entry{{Name: other}, {Name: first}}, "01"},
		{"a holder with its own waiter", []driver.Entry{{Name: first}, {Name: next}}, ""},
	} {
		if got := sharedPrefix("aaaa", c.entries); got != c.want {
			t.Errorf("%s: blocks on %q, want %q", c.name, got, c.want)
		}
	}
}

func TestUnknownNameStandsInLine(t *testing.T) {
	line := lineOf(someDir, api.KVPairs{
		{Key: someDir + entryName("s", 0, driver.JoinRequest{ID: "ours", Kind: driver.Read}), Session: "s", CreateIndex: 8},
		{Key: someDir + "unknown", Session: "t", CreateIndex: 7},
	})
	if len(line) != 2 || line[0].Name != "unknown" || line[0].Kind != driver.Lock {
		t.Errorf("the line is %+v, want the unknown entry first, as a lock", line)
	}
}
