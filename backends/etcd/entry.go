package etcd

import (
	"bytes"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

// An entry is a leased key directly under its line's path, whose name starts with
// its lease's id in hex. The stock clients' names end there. Ours go on:
//
//	<lease>_coord_seat<seat>.<kind>[.<the token whose place it shares>]
const ownMark = "_coord_seat"

// A span is a key, or a range of keys.
type span struct{ key, end string }

// under returns the keys that start with a prefix, whose last byte is ASCII.
func under(prefix string) span {
	last := len(prefix) - 1
	return span{prefix, prefix[:last] + string(rune(prefix[last]+1))}
}

// lineSpan covers the names that start with a hex digit.
func lineSpan(dir string) span { return span{dir + "0", dir + "g"} }

// isOwnEntry reports whether a key is one of our entries, on any line.
func isOwnEntry(key []byte) bool {
	return names.IsEntry(string(key[bytes.LastIndexByte(key, '/')+1:]))
}

// keyOf returns an entry's key. Keys are used again and again, so an entry's
// Name also has its revision.
func keyOf(dir string, e driver.Entry) string {
	name, _, _ := strings.Cut(e.Name, "/")
	return dir + name
}

func revisionOf(e driver.Entry) int64 { return int64(e.Token) } //nolint:gosec // It came from an int64.

func parseEntry(dir string, kv *mvccpb.KeyValue) (kvtree.Placed, bool) {
	base, ok := bytes.CutPrefix(kv.Key, []byte(dir))
	var buf [24]byte
	lease := strconv.AppendInt(buf[:0], kv.Lease, 16)
	if !ok || kv.Lease == 0 || !bytes.HasPrefix(base, lease) || bytes.IndexByte(base, '/') >= 0 {
		return kvtree.Placed{}, false
	}
	name := string(base) + "/" + strconv.FormatInt(kv.CreateRevision, 10)
	token := uint64(kv.CreateRevision) //nolint:gosec // A revision is positive.
	c := kvtree.Placed{Entry: driver.Entry{Name: name, Kind: driver.Lock, Token: token, Data: kv.Value}, Place: token}
	if rest, ours := strings.CutPrefix(name[len(lease):len(base)], ownMark); ours {
		_, rest, _ = strings.Cut(rest, ".")
		kind, place, shares := strings.Cut(rest, ".")
		c.Kind = driver.Kind(kind)
		if shares {
			c.Place, _ = strconv.ParseUint(place, 10, 64)
		}
	}
	return c, true
}

func lineOf(dir string, kvs []*mvccpb.KeyValue) []driver.Entry {
	return kvtree.Line(dir, kvs, parseEntry)
}
