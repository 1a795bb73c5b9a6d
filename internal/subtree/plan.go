package subtree

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/names"
)

// A write makes a node, or replaces the value that it was read with.
type write struct {
	path     string
	data     []byte
	replaces *coord.Node
}

// A family is the work under one parent. Creates there all raise one counter, so on
// flat keys they could not overlap anyway.
type family struct {
	parent  string
	writes  []write
	creates int64
	// last is the child with the highest sequence number, and next the number after that.
	last Node
	next int64
	// skip is how many numbers to use up before the creates.
	skip int64
	backlog
}

// A plan is what an import has to write.
type plan struct {
	top      string
	existing Listing
	families map[string]*family
	result   Result
}

// place returns nodes by their full paths, or the first that cannot be stored under top.
func place(top string, nodes []Node) (map[string]Node, error) {
	placed := make(map[string]Node, len(nodes))
	for _, node := range nodes {
		path, err := names.Clean(absolute(top, node.Path))
		switch {
		case err != nil:
			return nil, node.blame(invalidf("under %q, the %w", top, err))
		case path == "/" && len(node.Data) > 0:
			return nil, node.blame(invalidf(`the root "/" cannot hold a value; import under another path`))
		}
		placed[path] = node
	}
	return placed, nil
}

// blame adds the node's line to an error.
func (n Node) blame(err error) error {
	if n.Line == 0 {
		return err
	}
	return fmt.Errorf("line %d: %w", n.Line, err)
}

// newPlan compares the nodes that are wanted with those that exist.
func newPlan(top string, wanted map[string]Node, existing Listing, overwrite bool) (*plan, error) {
	p := &plan{top: top, existing: existing, families: map[string]*family{}}
	made := map[string]bool{}
	var differing []Node
	for _, path := range slices.Sorted(maps.Keys(wanted)) { // A parent sorts before its children.
		node := wanted[path]
		old, exists := existing[path]
		same := exists && bytes.Equal(old.Data, node.Data)
		switch {
		case old.Ephemeral:
			return nil, node.blame(fmt.Errorf("%q is an ephemeral node: %w", path, coord.ErrExists))
		case !exists:
			if err := p.create(path, node.Data, made); err != nil {
				return nil, node.blame(err)
			}
		case same:
			p.result.Unchanged++
		default:
			differing = append(differing, node)
			p.add(write{path, node.Data, &old})
			p.result.Replaced++
		}
		if isItem(path) {
			p.familyOf(path).addItem(path, exists, same)
		}
		if number, ok := sequenceOf(path); ok && path != top {
			if f := p.familyOf(path); number >= f.next {
				f.last, f.next = node, number+1
			}
		}
	}
	if len(differing) > 0 && !overwrite {
		first := slices.MinFunc(differing, func(a, b Node) int { return cmp.Compare(a.Line, b.Line) })
		return nil, first.blame(&DiffersError{Path: absolute(top, first.Path), Others: len(differing) - 1})
	}
	return p, nil
}

// create plans a node, after any ancestors of it that are neither wanted nor there.
func (p *plan) create(path string, data []byte, made map[string]bool) error {
	parent, _ := names.Split(path)
	switch above, exists := p.existing[parent]; {
	case above.Ephemeral:
		return fmt.Errorf("%q: %w", path, coord.ErrEphemeralParent)
	case !exists && !made[parent] && path != p.top:
		if err := p.create(parent, nil, made); err != nil {
			return err
		}
	}
	if len(made) == MaxNodes {
		return invalidf("with their parents, the nodes are over the limit of %d", MaxNodes)
	}
	made[path] = true
	p.add(write{path: path, data: data})
	p.familyOf(path).creates++
	p.result.Created++
	return nil
}

func (p *plan) add(w write) {
	f := p.familyOf(w.path)
	f.writes = append(f.writes, w)
}

func (p *plan) familyOf(child string) *family {
	parent, _ := names.Split(child)
	if p.families[parent] == nil {
		p.families[parent] = &family{parent: parent}
	}
	return p.families[parent]
}

func (p *plan) writes() (all []write) {
	for _, f := range p.families {
		all = append(all, f.writes...)
	}
	return all
}

// levels returns the families by depth, so that each one's parent is made in an earlier level.
func (p *plan) levels() [][]*family {
	levels := make([][]*family, names.MaxDepth)
	for _, parent := range slices.Sorted(maps.Keys(p.families)) {
		depth := names.Level("/", parent)
		levels[depth] = append(levels[depth], p.families[parent])
	}
	return levels
}
