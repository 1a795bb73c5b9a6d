// Package names holds the one rule for which paths are legal. It admits what
// every backend can store as it is.
package names

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The limits on a path, and separately on a namespace.
const (
	MaxLen   = 1024
	MaxDepth = 32
)

// Reserved is the segment under which backends keep their bookkeeping.
const Reserved = "_coord"

// Signpost is where the backends of this module keep a namespace's signpost.
const Signpost = "/" + Reserved + "/signpost"

// ClientGoPrefix begins the Name under which Kubernetes shows a leader of client-go's, who has no entry.
// No real entry has such a Name.
const ClientGoPrefix = "/client-go/"

// entryName matches the names of entries that lie among nodes: ZooKeeper's, and etcd's.
var entryName = regexp.MustCompile(`^_c_[0-9a-f-]{32,36}-(lock-|latch-|lease-|__READ__|__WRIT__)-?[0-9]{9,10}$|^[0-9a-f]+_coord_seat[0-9]+\.`)

// IsEntry reports whether a segment is the name of an entry.
func IsEntry(segment string) bool {
	return strings.Contains(segment, "_c") && entryName.MatchString(segment)
}

// Clean checks a path and drops its trailing slash. The root is legal.
func Clean(path string) (string, error) {
	switch {
	case len(path) > MaxLen:
		return "", fmt.Errorf("path has %d bytes, the limit is %d", len(path), MaxLen)
	case path == "/":
		return path, nil
	case strings.TrimSpace(path) != path:
		return "", fmt.Errorf("path %q starts or ends with white space", path)
	case !strings.HasPrefix(path, "/"):
		return "", fmt.Errorf("path %q does not start with a slash", path)
	case !utf8.ValidString(path):
		return "", fmt.Errorf("path %q is not valid UTF-8", path)
	}
	clean := strings.TrimSuffix(path, "/")
	if depth := strings.Count(clean, "/"); depth > MaxDepth {
		return "", fmt.Errorf("path has %d segments, the limit is %d", depth, MaxDepth)
	}
	for segment := range strings.SplitSeq(clean[1:], "/") {
		if err := checkSegment(segment); err != nil {
			return "", fmt.Errorf("path %q %w", path, err)
		}
	}
	return clean, nil
}

func checkSegment(segment string) error {
	switch {
	case segment == "":
		return errors.New("has an empty segment")
	case segment == "." || segment == "..":
		return fmt.Errorf("has the relative segment %q", segment)
	case segment == Reserved:
		return fmt.Errorf("has the reserved segment %q", segment)
	case IsEntry(segment):
		return fmt.Errorf("has the segment %q, which is the name of a lock entry", segment)
	case strings.TrimSpace(segment) != segment:
		return fmt.Errorf("has white space around the segment %q", segment)
	}
	for _, r := range segment {
		// ZooKeeper refuses all from U+FFF0 up, Consul all that does not print.
		if r >= 0xFFF0 || !unicode.IsPrint(r) {
			return fmt.Errorf("has the illegal character %U", r)
		}
	}
	return nil
}

// Split returns the parent of a path and its last segment, which is empty if
// the path ends in a slash.
func Split(path string) (parent, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 1)], path[i+1:]
}

// Dir returns the path with the one trailing slash that its children share.
func Dir(path string) string {
	return strings.TrimSuffix(path, "/") + "/"
}

// Level returns how far a path lies below root: 0 for root itself, and -1 if it is elsewhere.
func Level(root, path string) int {
	if path == root {
		return 0
	}
	rest, below := strings.CutPrefix(path, Dir(root))
	if !below {
		return -1
	}
	return 1 + strings.Count(rest, "/")
}
