package kvtree

import (
	"cmp"
	"slices"

	"github.com/coord/coord/driver"
)

// Placed is an entry, and what gives it its place in line.
type Placed struct {
	driver.Entry
	// Place is its token, or that of the entry that it joined beside.
	Place uint64
}

// Line puts entries in order.
func Line(entries []Placed) []driver.Entry {
	slices.SortFunc(entries, func(a, b Placed) int {
		return cmp.Or(cmp.Compare(a.Place, b.Place), cmp.Compare(a.Token, b.Token))
	})
	line := make([]driver.Entry, len(entries))
	for i, e := range entries {
		line[i] = e.Entry
	}
	return line
}
