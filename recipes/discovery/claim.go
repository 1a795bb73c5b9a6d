package discovery

import (
	"context"
	"crypto/rand"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/internal/recipe"
)

// A claim is an ephemeral node that fences a registration's writes on one lease.
//
// A condition on the instance's node cannot do that on ZooKeeper, which compares only versions,
// since a successor's node starts at zero again. A claim's name is never used twice.
// Each write also sets the claim at the version last read, and so does the successor that removes
// the instance. Of two such writes only the first is applied, however late the other arrives.
type claim struct {
	name string
	site recipe.Site
	hold coord.Hold
}

// displacedMark is the data that a successor gives a claim, which is empty until then.
var displacedMark = []byte("displaced")

// claimSite has the instance's id in its path, for those who read events.
func (k *keeper) claimSite(name string) (recipe.Site, error) {
	return below(k.claims, "claim", k.instance.ID+"~"+name)
}

func (k *keeper) newClaim(ctx context.Context) (*claim, error) {
	name := rand.Text()
	site, err := k.claimSite(name)
	if err != nil {
		return nil, err
	}
	hold, err := site.HoldUnique(site.Label(ctx, label), nil)
	if err != nil {
		return nil, err
	}
	return &claim{name, site, hold}, nil
}

// begin returns a transaction that is applied only if the claim stays as it is now. What
// the caller's steps rest on must be read after this.
func (c *claim) begin(ctx context.Context) (txn coord.Txn, err error) {
	node, err := c.site.Nodes().Get(ctx, c.site.Path)
	switch {
	case err != nil:
		return txn, err
	case len(node.Data) > 0:
		return txn, ErrDisplaced
	}
	txn.Set(c.site.Path, nil, coord.IfVersion(node.Version))
	return txn, nil
}
