package zookeeper

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coord/coord/driver"
)

// Other clients' entries have names that a data node may have too. So a child with such a name
// stands in line only if a look at it shows that it is no data, and it is never hidden.

var (
	// kazooPrefix is what comes before the sequence in the name of a kazoo entry.
	kazooPrefix = regexp.MustCompile(`^[0-9a-f]{32}__r?lock__$`)
	// recipePrefix is the same for ZooKeeper's own recipes: the lock in Java and in C, the
	// election, and the names in its manual. Curator's without protection are among those.
	recipePrefix = regexp.MustCompile(`^x-(-?[0-9]+|[0-9a-f]{16})-$|(^|[-_])(n_|lock-|latch-|lease-|read-|write-|__READ__|__WRIT__)$`)
)

// foreignKinds gives the kind for the end of a prefix. Any other is a lock's.
var foreignKinds = map[string]driver.Kind{
	"__rlock__": driver.Read, "__READ__": driver.Read, "read-": driver.Read,
	"__WRIT__": driver.Write, "write-": driver.Write,
	"latch-": driver.Latch, "lease-": driver.Permit,
}

const sequenceLen = 10

// parseForeign takes apart a name that is not protected, and may be an entry's.
func parseForeign(name string) (entryName, bool) {
	cut := max(len(name)-sequenceLen, 0)
	prefix := name[:cut]
	sequence, err := strconv.ParseUint(name[cut:], 10, 31)
	if err != nil || !kazooPrefix.MatchString(prefix) && !recipePrefix.MatchString(prefix) {
		return entryName{}, false
	}
	kind := driver.Lock
	for end, k := range foreignKinds {
		if strings.HasSuffix(prefix, end) {
			kind = k
		}
	}
	return entryName{name: name, marker: markerOf(kind), sequence: uint32(sequence)}, true
}

// A name such as lock-0000000000 comes back when its parent is made again, and an entry's
// Name must not. So a foreign entry's Name is the child's, a slash, and its creation zxid.
func foreignName(child string, created int64) string {
	return child + "/" + strconv.FormatInt(created, 16)
}

// childOf returns the name of an entry's node.
func childOf(e driver.Entry) string {
	child, _, _ := strings.Cut(e.Name, "/")
	return child
}

// lineAmong returns the line among a node's children. It asks the server only about
// those with foreign names.
func (l *lease) lineAmong(ctx context.Context, dir string, children []string) ([]driver.Entry, error) {
	entries := make([]entryName, 0, len(children))
	var foreign []entryName
	for _, name := range children {
		if c, ok := parseName(name); ok {
			entries = append(entries, c)
		} else if c, ok := parseForeign(name); ok {
			foreign = append(foreign, c)
		}
	}
	if len(foreign) == 0 {
		return lineOf(entries), nil
	}
	err := readEach(ctx, len(foreign), func(ctx context.Context, i int) (err error) {
		foreign[i].name, err = l.identify(ctx, dir, foreign[i].name)
		return err
	})
	if err != nil {
		return nil, driver.NotApplied(err)
	}
	foreign = slices.DeleteFunc(foreign, func(c entryName) bool { return c.name == "" })
	return lineOf(append(entries, foreign...)), nil
}

// identify returns the Name of a child with a foreign name, or nothing if it is a data node.
func (l *lease) identify(ctx context.Context, dir, child string) (string, error) {
	node, err := l.readOutline(ctx, dir+"/"+child)
	switch {
	case errors.Is(err, driver.ErrNoNode), errors.Is(err, driver.ErrDenied):
		return foreignName(child, 0), nil // It may have been an entry when it was listed.
	case err != nil:
		return "", err
	}
	// kazoo alone can be told to make its entry persistent. The ACL version proves nothing here, since a rotation raises it.
	isKazoos := kazooPrefix.MatchString(child[:len(child)-sequenceLen])
	if !node.has(ownMark) && (isEphemeral(node.Stat) || isKazoos) {
		return foreignName(child, node.Czxid), nil
	}
	return "", nil
}
