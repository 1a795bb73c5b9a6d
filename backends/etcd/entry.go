package etcd

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/driver"
)

// An entry is a leased key directly under its line's path, whose name starts with
// its lease's id in hex. The stock clients' names end there. Ours go on:
//
//	<lease>_coord_<id>.<kind>[.<the token whose place it shares>]
const ownMark = "_coord_"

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
	name := key[bytes.LastIndexByte(key, '/')+1:]
	rest := bytes.TrimLeft(name, "0123456789abcdef")
	return len(rest) < len(name) && bytes.HasPrefix(rest, []byte(ownMark))
}

// keyOf returns an entry's key. Stock clients use theirs again and again, so an
// entry's Name also has its revision.
func keyOf(dir string, e driver.Entry) string {
	name, _, _ := strings.Cut(e.Name, "/")
	return dir + name
}

func revisionOf(e driver.Entry) int64 { return int64(e.Token) } //nolint:gosec // It came from an int64.

type contender struct {
	driver.Entry
	place uint64
}

func parseContender(dir string, kv *mvccpb.KeyValue) (contender, bool) {
	base, ok := bytes.CutPrefix(kv.Key, []byte(dir))
	var buf [24]byte
	lease := strconv.AppendInt(buf[:0], kv.Lease, 16)
	if !ok || kv.Lease == 0 || !bytes.HasPrefix(base, lease) || bytes.IndexByte(base, '/') >= 0 {
		return contender{}, false
	}
	name := string(base) + "/" + strconv.FormatInt(kv.CreateRevision, 10)
	token := uint64(kv.CreateRevision) //nolint:gosec // A revision is positive.
	c := contender{driver.Entry{Name: name, Kind: driver.Lock, Token: token, Data: kv.Value}, token}
	if rest, ours := strings.CutPrefix(name[len(lease):len(base)], ownMark); ours {
		id, rest, _ := strings.Cut(rest, ".")
		kind, place, shares := strings.Cut(rest, ".")
		c.ID, c.Kind = id, driver.Kind(kind)
		if shares {
			c.place, _ = strconv.ParseUint(place, 10, 64)
		}
	}
	return c, true
}

func lineOf(dir string, kvs []*mvccpb.KeyValue) []driver.Entry {
	contenders := make([]contender, 0, len(kvs))
	for _, kv := range kvs {
		if c, ok := parseContender(dir, kv); ok {
			contenders = append(contenders, c)
		}
	}
	slices.SortFunc(contenders, func(a, b contender) int {
		return cmp.Or(cmp.Compare(a.place, b.place), cmp.Compare(a.Token, b.Token))
	})
	line := make([]driver.Entry, len(contenders))
	for i, c := range contenders {
		line[i] = c.Entry
	}
	return line
}
