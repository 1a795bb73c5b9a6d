package signpost

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
)

// A Neighbour is a namespace that overlaps the reader's.
type Neighbour struct {
	Namespace string
	// Path is where it lies in the reader's namespace. It is "/" for one that lies around it.
	Path string
	// Prefix is where the reader's namespace lies in it, if it lies around that.
	Prefix string
	Post   Post
	// Err says why a signpost that matters could not be read.
	Err error
}

// A Reader reads the signposts that bear on one lease. Its calls must not overlap.
type Reader struct {
	mover  driver.Mover
	finder driver.SignpostFinder // or nil
	above  []*outer
	note   uint64 // the version that inside comes from
	inside []Neighbour
}

// An outer is a namespace around the reader's. A denial of its signpost may pass, so the reader
// asks again, but ever more rarely, since a server may log each denial.
type outer struct {
	namespace string
	last      *Neighbour // nil if it has never been read
	denials   int        // in a row
	rest      int        // how many readings are still to leave it out
}

// restDoublings makes the longest rest about four minutes.
const restDoublings = 6

// NewReader returns the reader of a lease that is a driver.Mover.
func NewReader(l port.Lease) *Reader {
	r := &Reader{mover: l.Mover()}
	if l.Facts().Has(port.HasSignpostFinder) {
		r.finder = l.Mover()
		for namespace := r.finder.Namespace(); namespace != ""; {
			namespace = namespace[:strings.LastIndexByte(namespace, '/')]
			r.above = append(r.above, &outer{namespace: namespace})
		}
	}
	return r
}

// Read makes one attempt to read the lease's own signpost, and those of its neighbours.
// The least rights end at the namespace, so it passes over a denial above that.
func (r *Reader) Read(ctx context.Context) (Post, []Neighbour, error) {
	if r.finder == nil {
		post, err := Read(ctx, r.mover)
		return post, nil, err
	}
	own := r.finder.Namespace()
	namespaces, asked := []string{own, own + NotePath}, []*outer(nil)
	for _, o := range r.above {
		if o.rest--; o.rest < 0 {
			namespaces, asked = append(namespaces, o.namespace), append(asked, o)
		}
	}
	found, err := r.finder.FindSignposts(ctx, namespaces)
	if err == nil {
		err = cmp.Or(found[0].Denial, found[1].Denial)
	}
	if err != nil {
		return Post{}, nil, err
	}
	post, err := Parse(found[0].Signpost)
	if err == nil {
		err = r.readInside(ctx, found[1].Signpost)
	}
	if err != nil {
		return Post{}, nil, err
	}
	for i, o := range asked {
		err = cmp.Or(o.learn(own, found[2+i]), err)
	}
	if err != nil {
		return Post{}, nil, err
	}
	neighbours := slices.Clone(r.inside)
	for _, o := range r.above {
		if o.last != nil { // Safety: a denial does not open the paths that a signpost has closed.
			neighbours = append(neighbours, *o.last)
		}
	}
	return post, neighbours, nil
}

// learn fails for the first denial of a signpost that could be read before, since that may be a stray one.
func (o *outer) learn(own string, found driver.FoundSignpost) error {
	if found.Denial == nil {
		n := neighbourAt(o.namespace, "/", found)
		n.Prefix = strings.TrimPrefix(own, o.namespace)
		o.last, o.denials, o.rest = &n, 0, 0
		return nil
	}
	o.rest = 1<<min(o.denials, restDoublings) - 1
	if o.denials++; o.denials == 1 && o.last != nil {
		return found.Denial
	}
	return nil
}

// readInside brings r.inside up to date. A signpost with no move under way is read again only
// once the note has changed, as it does with each switch and each raise.
func (r *Reader) readInside(ctx context.Context, stored driver.Signpost) error {
	if stored.Version == r.note && !slices.ContainsFunc(r.inside, func(n Neighbour) bool { return n.Err != nil || n.Post.Moving() }) {
		return nil
	}
	note, err := ParseNote(stored)
	if err != nil {
		return err
	}
	inside, err := note.Neighbours(ctx, r.finder)
	if err == nil {
		r.note, r.inside = note.Version, inside
	}
	return err
}

// Neighbours reads the signposts that a note of the finder's namespace points to.
func (n Note) Neighbours(ctx context.Context, finder driver.SignpostFinder) ([]Neighbour, error) {
	namespaces := make([]string, len(n.Inside))
	for i, path := range n.Inside {
		namespaces[i] = finder.Namespace() + path
	}
	found, err := finder.FindSignposts(ctx, namespaces)
	if err != nil {
		return nil, err
	}
	inside := make([]Neighbour, len(found))
	for i := range found {
		inside[i] = neighbourAt(namespaces[i], n.Inside[i], found[i])
	}
	return inside, nil
}

func neighbourAt(namespace, path string, found driver.FoundSignpost) Neighbour {
	n := Neighbour{Namespace: cmp.Or(namespace, "/"), Path: path}
	post, err := Parse(found.Signpost)
	if n.Post, err = post, cmp.Or(found.Denial, err); err != nil {
		n.Err = fmt.Errorf("read the signpost of the overlapping namespace %q: %w", n.Namespace, err)
	}
	return n
}
