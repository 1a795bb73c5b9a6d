package port

import "github.com/coord/coord/driver"

// A Numbering turns a driver's numbers into those that programs see, so that they go on
// rising across a move or a restore. It is stored in the namespace's signpost.
type Numbering struct {
	// Base is added to tokens, and to the Created of nodes.
	Base uint64 `json:"base,omitzero"`
	// Mark is a token of the driver. The nodes created before it are copies.
	Mark uint64 `json:"mark,omitzero"`
	// Offset is added to the versions of copies.
	Offset int64 `json:"offset,omitzero"`
}

// Raise returns the public form of a token or a Created. Zero stands for none, and stays.
func (n Numbering) Raise(own uint64) uint64 {
	if own == 0 {
		return 0
	}
	return own + n.Base
}

// Lower undoes Raise. It returns zero for a number from before the base was set.
func (n Numbering) Lower(public uint64) uint64 { return max(public, n.Base) - n.Base }

// OffsetOf returns what is added to the version of a node with the driver's Created.
func (n Numbering) OffsetOf(created uint64) int64 {
	if n.isCopy(created) {
		return n.Offset
	}
	return 0
}

func (n Numbering) isCopy(created uint64) bool { return 0 < created && created <= n.Mark }

// Node returns a node as programs see it.
func (n Numbering) Node(node driver.Node) driver.Node {
	node.Version += n.OffsetOf(node.Created)
	node.Created = n.Raise(node.Created)
	return node
}

// Copied reports whether, of two public values of Created, one is from before the move
// and the other is that of a copy.
func (n Numbering) Copied(before, now uint64) bool { return before <= n.Base && n.isCopy(n.Lower(now)) }
