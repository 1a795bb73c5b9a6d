package consul

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// A spelling is one way to split a lock's whole path into a namespace and a path. Each has
// a line of its own, so a join also lists the other spellings' lines. Of two contenders the
// later sees the earlier, and is refused.
type spelling struct{ namespace, path string }

func (s spelling) dir() string {
	return (s.namespace + "/" + names.Reserved + "/lines" + s.path + "/" + names.Reserved + "/")[1:]
}

// otherSpellings returns at most names.MaxDepth of them.
func (c *conn) otherSpellings(path string) (others []spelling) {
	if isReserved(path) {
		return nil
	}
	whole := c.cfg.Namespace + path
	depth, above := strings.Count(whole, "/"), 0
	for i := range len(whole) {
		if whole[i] != '/' {
			continue
		}
		if i != len(c.cfg.Namespace) && max(above, depth-above) <= names.MaxDepth {
			others = append(others, spelling{whole[:i], whole[i:]})
		}
		above++
	}
	return others
}

// listings returns steps that need no right: Consul leaves out what the token may not read.
func listings(spellings []spelling) []op {
	ops := make([]op, len(spellings))
	for i, s := range spellings {
		ops[i] = op{Verb: api.KVGetTree, Key: s.dir()}
	}
	return ops
}

// refuseRival returns ErrRefused if pairs has an earlier entry of another spelling that excludes own.
func refuseRival(spellings []spelling, pairs api.KVPairs, own driver.Entry) error {
	for _, s := range spellings {
		for _, e := range lineOf(s.dir(), pairs) {
			if e.Token < own.Token && (e.Kind != driver.Read || own.Kind != driver.Read) {
				return fmt.Errorf("%w: this lock is in use as %q in the namespace %q, where Consul has a separate line for it; give all its users the same namespace",
					driver.ErrRefused, s.path, cmp.Or(s.namespace, "/"))
			}
		}
	}
	return nil
}
