package kvtree

import (
	"cmp"
	"path"
	"slices"

	"github.com/coord/coord/driver"
)

// Placed is an entry, and what gives it its place in line.
type Placed struct {
	driver.Entry
	// Place is its token, or that of the entry that it joined beside.
	Place uint64
}

// Line returns the entries among a directory's keys, in order. Parse reports false for any other key.
func Line[KV any](dir string, keys []KV, parse func(dir string, key KV) (Placed, bool)) []driver.Entry {
	entries := make([]Placed, 0, len(keys))
	for _, key := range keys {
		if e, ok := parse(dir, key); ok {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, func(a, b Placed) int {
		return cmp.Or(cmp.Compare(a.Place, b.Place), cmp.Compare(a.Token, b.Token))
	})
	line := make([]driver.Entry, len(entries))
	for i, e := range entries {
		line[i] = e.Entry
	}
	return line
}

// SplitKey cuts a key after its last slash.
func SplitKey(key string) (dir, name string) { return path.Split(key) }
