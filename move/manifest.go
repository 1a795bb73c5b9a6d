package move

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
	"strings"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/signpost"
)

// A switch that fails leaves its copies on TO, and another client may write there too. So a
// switch lists each copy before it writes it, in nodes of TO that are called pages. The pages must
// be gone when TO goes live. A seal in the signpost takes their place once the copy is whole.

const fingerprintSize = 8

// fingerprint stands for a node's path and data.
func fingerprint(path string, data []byte) uint64 {
	h := sha256.New()
	h.Write([]byte(path + "\x00"))
	h.Write(data)
	return binary.BigEndian.Uint64(h.Sum(nil))
}

// sumOf adds up the fingerprints of all nodes but the root.
func sumOf(nodes map[string]driver.StoredNode) (sum uint64) {
	for path, node := range nodes {
		if path != "/" {
			sum += fingerprint(path, node.Data)
		}
	}
	return sum
}

// A manifest says which of TO's nodes a move has written.
type manifest struct {
	to      *visitor
	arrival signpost.Move
	pages   map[string]driver.StoredNode
	listed  map[uint64]bool
	pending []byte // the fingerprints that no page has yet
}

func (m *manifest) pagePrefix() string { return "/_copies-" + m.arrival.ID + "-" }

func (m *manifest) isPage(path string) bool { return strings.HasPrefix(path, m.pagePrefix()) }

// manifestIn reads the manifest among TO's nodes.
func manifestIn(target contents, arrival signpost.Move) *manifest {
	m := &manifest{to: target.of, arrival: arrival, pages: map[string]driver.StoredNode{}, listed: map[uint64]bool{}}
	for path, node := range target.Nodes {
		if !m.isPage(path) {
			continue
		}
		m.pages[path] = driver.StoredNode{}
		for entry := range slices.Chunk(node.Data, fingerprintSize) {
			if len(entry) == fingerprintSize {
				m.listed[binary.BigEndian.Uint64(entry)] = true
			}
		}
	}
	return m
}

// sortOut splits TO's nodes into the move's copies, with the root, and the paths of other clients' nodes.
//
// A switch that kept no manifest has left no proof. Its copies are taken to be the nodes that FROM has too.
func (m *manifest) sortOut(target, source contents) (copies map[string]driver.StoredNode, foreign []string) {
	sealed := maps.Clone(target.Nodes)
	maps.DeleteFunc(sealed, func(path string, node driver.StoredNode) bool {
		return m.isPage(path) || node.Created == 0 || node.Created > m.arrival.Seal.Mark
	})
	if sumOf(sealed) != m.arrival.Seal.Sum {
		clear(sealed)
	}
	copies = map[string]driver.StoredNode{}
	for _, path := range target.paths() {
		node := target.Nodes[path]
		_, isSealed := sealed[path]
		_, onFrom := source.Nodes[path]
		switch {
		case m.isPage(path):
		case path == "/":
			copies[path] = node
		case isSealed || onFrom && !m.arrival.Listed || m.listed[fingerprint(path, node.Data)]:
			copies[path] = node
			m.add(path, node.Data) // The seal will not outlast a change.
		default:
			foreign = append(foreign, path)
		}
	}
	return copies, foreign
}

func (m *manifest) add(path string, data []byte) {
	if entry := fingerprint(path, data); !m.listed[entry] {
		m.listed[entry], m.pending = true, binary.BigEndian.AppendUint64(m.pending, entry)
	}
}

// carryOut lists the nodes that a plan is to write, and then writes them.
func (m *manifest) carryOut(ctx context.Context, p plan, version uint64, progress func(done, total int)) error {
	for _, step := range slices.Concat(p.rounds...) {
		if step.Action != driver.DeleteNode {
			m.add(step.Path, step.Data)
		}
	}
	fresh := map[string]driver.StoredNode{}
	for page := range slices.Chunk(m.pending, coord.MaxDataSize) {
		fresh[m.pagePrefix()+rand.Text()] = driver.StoredNode{Node: driver.Node{Data: page}}
	}
	if err := m.to.carryOut(ctx, newPlan(nil, fresh), version, noProgress); err != nil {
		return err
	}
	maps.Copy(m.pages, fresh)
	m.pending = nil
	return m.to.carryOut(ctx, p, version, progress)
}

// discard deletes the pages.
func (m *manifest) discard(ctx context.Context, version uint64) error {
	return m.to.carryOut(ctx, newPlan(m.pages, nil), version, noProgress)
}

func noProgress(int, int) {}

// requireIntact refuses a TO whose nodes are not just those that have been copied.
func (m *manifest) requireIntact(target contents, copied map[string]driver.StoredNode) error {
	for _, path := range target.paths() {
		if node, ok := copied[path]; path != "/" && !m.isPage(path) && (!ok || !bytes.Equal(node.Data, target.Nodes[path].Data)) {
			return foreignNode(path)
		}
	}
	for path := range copied {
		if _, ok := target.Nodes[path]; !ok {
			return conflictf("another client has deleted the copy of %q on TO; stop that client, and switch again", path)
		}
	}
	return nil
}

func foreignNode(path string) error {
	return conflictf("TO has the node %q, which this move has not copied there; abort, which keeps that node, and move into a fresh namespace", path)
}

// withAncestors returns those of nodes that must stay if some paths do.
func withAncestors(paths []string, nodes map[string]driver.StoredNode) map[string]driver.StoredNode {
	kept := map[string]driver.StoredNode{}
	for _, path := range paths {
		for ; path != "/"; path, _ = names.Split(path) {
			if node, ok := nodes[path]; ok {
				kept[path] = node
			}
		}
	}
	return kept
}
