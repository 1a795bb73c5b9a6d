package move

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/port"
)

// cargo says which of FROM's nodes come along.
type cargo struct {
	opts     Options
	to       *visitor
	began    uint64          // a token from the start of the move
	hadLines map[string]bool // the paths where a line has been seen
}

// A load is the nodes that TO is to have.
type load struct {
	nodes map[string]driver.StoredNode
	// behind has the nodes whose sequences are left alone.
	behind []string
}

// pack returns what is to be copied, or why it cannot be.
func (c *cargo) pack(source contents) (load, error) {
	for _, line := range source.lines {
		c.hadLines[line.Path] = true
	}
	l := load{nodes: map[string]driver.StoredNode{}}
	hasChild := map[string]bool{}
	canCopy := c.to.session.Has(port.HasCopier)
	countsUp := canCopy && c.to.session.Lease().Mover().CountsUp()
	for _, path := range slices.Backward(source.paths()) { // Children come before their parent.
		node := source.Nodes[path]
		mayBeScaffold := node.Scaffold && !hasChild[path]
		// If TO has no nodes, nothing there could need an empty parent.
		if source.isTransient(path) || mayBeScaffold && (node.Created > c.began || c.hadLines[path] || !canCopy) {
			continue
		}
		if err := checkNode(path, node, canCopy); err != nil {
			return load{}, err
		}
		if countsUp && node.Sequence > c.opts.MaxSkip {
			if !c.opts.LeaveSequences && !mayBeScaffold {
				return load{}, &SequenceError{path, node.Sequence, c.opts.MaxSkip}
			}
			node.Sequence, l.behind = 0, append(l.behind, path)
		}
		parent, _ := names.Split(path)
		l.nodes[path], hasChild[parent] = node, true
	}
	if !canCopy {
		clear(l.nodes) // There is only the root.
	}
	slices.Reverse(l.behind)
	return l, nil
}

// isTransient reports whether a node is ephemeral, or another client has put it below one that is.
func (c contents) isTransient(path string) bool {
	for ; path != "/"; path, _ = names.Split(path) {
		if c.Nodes[path].Ephemeral {
			return true
		}
	}
	return false
}

func checkNode(path string, node driver.StoredNode, canCopy bool) error {
	_, illegal := names.Clean(path)
	switch {
	case illegal != nil:
		return conflictf("FROM has a node that cannot be copied, since its %v", illegal)
	case len(node.Data) > coord.MaxDataSize:
		return conflictf("FROM's node %q cannot be copied: it has %d bytes, and the limit is %d", path, len(node.Data), coord.MaxDataSize)
	case !canCopy && path != "/":
		return conflictf("FROM has nodes, such as %q, and the backend of TO cannot take any", path)
	}
	return nil
}

// A SequenceError reports a node whose sequence is past [Options].MaxSkip. It matches [ErrConflict].
type SequenceError struct {
	Path            string
	Sequence, Limit int64
}

func (e *SequenceError) Error() string {
	return fmt.Sprintf("%v: the sequence of %q is at %d; TO can only count up to that, and the limit is %d", ErrConflict, e.Path, e.Sequence, e.Limit)
}

// Unwrap returns [ErrConflict].
func (*SequenceError) Unwrap() error { return ErrConflict }

// A plan is the writes that make one tree equal to another.
type plan struct {
	// rounds are in order. The steps of one do not depend on each other.
	rounds    [][]driver.Step
	sequences map[string]int64
}

func newPlan(have, want map[string]driver.StoredNode) plan {
	const depths = names.MaxDepth + 1
	p := plan{rounds: make([][]driver.Step, 2*depths), sequences: map[string]int64{}}
	add := func(round int, action driver.Action, path string, data []byte) {
		p.rounds[round] = append(p.rounds[round], driver.Step{Action: action, Path: path, Data: data, Version: driver.AnyVersion})
	}
	for path := range have {
		if _, wanted := want[path]; !wanted && path != "/" {
			add(max(names.MaxDepth-names.Level("/", path), 0), driver.DeleteNode, path, nil)
		}
	}
	for path, node := range want {
		old, exists := have[path]
		switch round := depths + names.Level("/", path); {
		case !exists:
			add(round, driver.CreateNode, path, node.Data)
		case !bytes.Equal(old.Data, node.Data):
			add(round, driver.SetNode, path, node.Data)
		}
		if old.Sequence < node.Sequence {
			p.sequences[path] = node.Sequence
		}
	}
	return p
}

// size counts the plan's nodes and sequences.
func (p plan) size() int { return len(slices.Concat(p.rounds...)) + len(p.sequences) }
