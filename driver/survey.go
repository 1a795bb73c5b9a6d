package driver

import (
	"context"
	"time"
)

// Surveyor is implemented by a [Lease] that can find lines without being told
// their paths. It needs no [Nodes].
type Surveyor interface {
	// Survey reports the line at path and, if deep, every line below it: each once,
	// whole, and in any order. Only a deep survey is of "/". It reflects every write
	// that finished before the call, but need not show one moment: an entry that
	// joins or leaves meanwhile may be missing. It changes nothing.
	//
	// Calls to report do not overlap, and it keeps what it is given. A survey is
	// given up when it has long been silent, so one that takes many requests should
	// report as it goes, even if that is nothing.
	Survey(ctx context.Context, path string, deep bool, report func(...LineInfo)) error
}

// Scaffolder is implemented by a [Lease] whose server makes empty nodes to have lines below
// them, and deletes those later unless they have been set. An import sets the ones that it needs.
type Scaffolder interface {
	// MakesScaffolds only marks the ability, and is never called.
	MakesScaffolds()
}

// A LineInfo is a line as a survey has found it.
type LineInfo struct {
	Path string
	// Entries are in line order. A client that does not queue, and has the native
	// lock, comes first. Its Token is one that no other holder of the path has had.
	Entries []EntryInfo
	// Scaffolds is how many nodes, from Path upward, may have been made only to have lines
	// below them. It is zero unless the server keeps its lines among the nodes.
	Scaffolds int
}

// An EntryInfo is an entry with its Token and Data, and what else is known of it.
type EntryInfo struct {
	Entry
	// Since is when it joined, to about a second. It may be zero for another
	// client's entry, and for one that has only just joined.
	Since time.Time
	// Original is the data that it joined with. It need be set only once SetEntryData
	// has replaced that, and not if the server would not let the driver keep it.
	Original []byte
}

// Evictor is implemented by a [Lease] with [Surveyor] that can remove the entries
// of others.
type Evictor interface {
	// Evict removes an entry that a survey has reported, of any lease or client,
	// and with it any native lock that it has. The entry's lease lives on. If it has
	// left, Evict changes nothing and returns [ErrNoEntry]. However late the request
	// arrives, it removes no other entry.
	Evict(ctx context.Context, path string, e Entry) error
}
