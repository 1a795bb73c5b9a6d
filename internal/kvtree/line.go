package kvtree

import (
	"cmp"
	"slices"

	"github.com/coord/coord/driver"
)

// A Contender is an entry that is stored as a key.
type Contender struct {
	driver.Entry
	// Place is its token, or that of the entry that it joined beside.
	Place uint64
}

// Line puts contenders in order.
func Line(contenders []Contender) []driver.Entry {
	slices.SortFunc(contenders, func(a, b Contender) int {
		return cmp.Or(cmp.Compare(a.Place, b.Place), cmp.Compare(a.Token, b.Token))
	})
	line := make([]driver.Entry, len(contenders))
	for i, c := range contenders {
		line[i] = c.Entry
	}
	return line
}
