package subtree

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/names"
)

// Top is the relative path of a subtree's own node.
const Top = "."

// A Node is a node apart from any server.
type Node struct {
	// Path is relative to the top of the subtree, such as "a/b".
	Path string
	Data []byte
	// Line is where a file has the node, or zero.
	Line int
}

// A Reader is [Snapshot], or [List] if the nodes need not be of one moment.
type Reader func(ctx context.Context, s coord.Session, top string) (Listing, error)

// Export returns the nodes at and below a clean path that outlast every session, sorted
// by their full paths. It also says what is wrong with each path that is illegal here.
func Export(ctx context.Context, s coord.Session, top string, read Reader) (nodes []Node, illegal []error, _ error) {
	all, err := read(ctx, s, top)
	if err != nil {
		return nil, nil, err
	}
	maps.DeleteFunc(all, func(_ string, node coord.Node) bool { return node.Ephemeral })
	if len(all) == 0 {
		return nil, nil, invalidf("%q is an ephemeral node, which no export has", top)
	}
	if err := dropLockParents(ctx, s, top, all); err != nil {
		return nil, nil, err
	}
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if _, err := names.Clean(path); err != nil {
			illegal = append(illegal, err)
		} else {
			nodes = append(nodes, Node{Path: relative(top, path), Data: all[path].Data})
		}
	}
	return nodes, illegal, nil
}

// dropLockParents drops the nodes below top that exist only for locks, as ZooKeeper makes
// them. They are blank, have a line or only such a child, and may be scaffolds.
func dropLockParents(ctx context.Context, s coord.Session, top string, all Listing) error {
	children := map[string]int{}
	for path := range all {
		parent, _ := names.Split(path)
		children[parent]++
	}
	isBlankLeaf := func(path string) bool {
		node, exists := all[path]
		return exists && path != top && children[path] == 0 && len(node.Data) == 0 && node.Version == 0
	}
	if !slices.ContainsFunc(slices.Collect(maps.Keys(all)), isBlankLeaf) {
		return nil
	}
	lines, err := core.Of(s).Survey(ctx, top)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	for _, line := range lines {
		for path, left := line.Path, line.Scaffolds; left > 0 && isBlankLeaf(path); left-- {
			delete(all, path)
			path, _ = names.Split(path)
			children[path]--
		}
	}
	return err
}

func relative(top, path string) string {
	if path == top {
		return Top
	}
	return strings.TrimPrefix(path, names.Dir(top))
}

func absolute(top, path string) string {
	if path == Top {
		return top
	}
	return names.Dir(top) + path
}
