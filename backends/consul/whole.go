package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/kit/workers"
	"github.com/coord/coord/internal/names"
)

// Consul refuses to get a key that the token may not read, but it leaves that key out of
// a listing. Newer servers say so in a header, except to a request with no token. Otherwise only
// the token's rights can show that a listing is whole.

var errFiltered = fmt.Errorf("%w: Consul has left keys out of a listing, since the token may not read them", driver.ErrDenied)

// unfiltered is fromConsul for a listing that is of no use unless it is whole.
func unfiltered(meta *api.QueryMeta, err error) error {
	if err = fromConsul(meta, err); err == nil && meta.ResultsFilteredByACLs {
		return errFiltered
	}
	return err
}

// listWhole calls list, and meanwhile checks the token's rights to the keys with a prefix.
func (l *lease) listWhole(ctx context.Context, prefix string, list func() error) error {
	if l.acls.off.Load() {
		return list()
	}
	hidden := workers.Beside(func() error { return l.requireNoneHidden(ctx, prefix) })
	return cmp.Or(list(), hidden())
}

// requireNoneHidden returns ErrDenied if a rule may hide keys with a prefix. Consul tells
// whether a token may delete a whole tree, but not whether it may read one. So for a
// token that may not, the answer rests on the keys that are known.
func (l *lease) requireNoneHidden(ctx context.Context, prefix string) error {
	anyKey := prefix + "-"
	tree, write, read := right{api.KVDeleteTree, prefix}, right{api.KVDelete, anyKey}, right{api.KVCheckSession, anyKey}
	lacking, err := l.lacks(ctx, tree, write, read)
	switch {
	case err != nil || !slices.Contains(lacking, tree):
		return err
	case slices.Contains(lacking, read):
		return errUnreadable(prefix)
	case !slices.Contains(lacking, write):
		// Some rule further down grants less. Unless it covers a key that we see, it may hide some.
		shown, err := l.allKeys(ctx, prefix)
		if err == nil {
			lacking, err = l.lacks(ctx, rightsTo(api.KVDelete, shown)...)
		}
		if err != nil {
			return err
		}
		if len(lacking) == 0 {
			return errPartlyDenied(prefix)
		}
	}
	return l.requireParentsReadable(ctx, prefix)
}

// requireParentsReadable checks the nodes below a prefix that have ever had a child. Their
// counters lie apart from them, so a rule that hides a subtree does not hide those.
func (l *lease) requireParentsReadable(ctx context.Context, prefix string) error {
	counters := l.key("/" + names.Reserved + "/children")
	found, err := l.allKeys(ctx, counters+l.pathOf(prefix))
	if err != nil && !errors.Is(err, errFiltered) { // A hidden counter is no hidden node.
		return err
	}
	var keys []string
	for _, counter := range found {
		parent := l.key(strings.TrimPrefix(counter, counters))
		keys = append(keys, parent, parent+"/")
	}
	return l.requireReadable(ctx, keys)
}

func (l *lease) requireReadable(ctx context.Context, keys []string) error {
	lacking, err := l.lacks(ctx, rightsTo(api.KVCheckSession, keys)...)
	if len(lacking) > 0 {
		return errUnreadable(lacking[0].key)
	}
	return err
}

// requireWritable is the one proof that a listing is whole, on any version.
func (l *lease) requireWritable(ctx context.Context, prefix string) error {
	lacking, err := l.lacks(ctx, right{api.KVDeleteTree, prefix})
	if len(lacking) > 0 {
		return errPartlyDenied(prefix)
	}
	return err
}

func errUnreadable(key string) error {
	return fmt.Errorf("%w: the token may not read %q, so a listing would not be whole", driver.ErrDenied, key)
}

func errPartlyDenied(prefix string) error {
	return fmt.Errorf("%w: the token's rules withhold some of the keys that start with %q, so a listing may not be whole; "+
		"use a token that may write them all", driver.ErrDenied, prefix)
}

// A right is what a step of a transaction needs.
type right struct {
	verb api.KVOp
	key  string
}

func rightsTo(verb api.KVOp, keys []string) []right {
	rights := make([]right, len(keys))
	for i, key := range keys {
		rights[i] = right{verb, key}
	}
	return rights
}

// doomed are steps that keep a transaction from ever being applied. The leader checks the
// rights to every step, and then turns it away for the one with no key, before Raft sees it.
// Were it let through, one of the other two would fail.
var doomed = api.KVTxnOps{
	{Verb: api.KVGet},
	{Verb: api.KVGet, Key: names.Reserved},
	{Verb: api.KVCheckNotExists, Key: names.Reserved},
}

// lacks returns some of the rights that the token does not have, or none if it has them all.
func (l *lease) lacks(ctx context.Context, rights ...right) (lacking []right, _ error) {
	if on, err := l.hasACLs(ctx); !on {
		return nil, err
	}
	for batch := range slices.Chunk(rights, maxOps-len(doomed)) {
		ops := slices.Clone(doomed)
		for _, r := range batch {
			ops = append(ops, &api.KVTxnOp{Verb: r.verb, Key: r.key})
		}
		_, resp, err := l.readTxn(ctx, ops)
		if err == nil && len(resp.Errors) == 0 {
			err = errors.New("a transaction that must fail has failed at no step")
		}
		if err != nil {
			return nil, driver.NotApplied(err)
		}
		for _, e := range resp.Errors {
			if e != nil && len(doomed) <= e.OpIndex && e.OpIndex < len(ops) && says(e.What, denials) {
				lacking = append(lacking, batch[e.OpIndex-len(doomed)])
			}
		}
		if len(lacking) > 0 {
			break
		}
	}
	return lacking, nil
}

// acls is what a lease has heard of whether its cluster checks rights.
type acls struct{ asked, off atomic.Bool }

// hasACLs asks once for each lease. Only Consul's own word counts as a no.
func (l *lease) hasACLs(ctx context.Context) (bool, error) {
	if !l.acls.asked.Load() {
		err := l.do(ctx, callLane, func(ctx context.Context, client *api.Client) error {
			_, err := client.Raw().Query("/v1/acl/token/self", new(struct{}), new(api.QueryOptions).WithContext(ctx))
			return err
		})
		if err != nil && !driverr.Answered(err) && !errors.Is(err, errNotFound) {
			return false, driver.NotApplied(err)
		}
		l.acls.off.Store(err != nil && strings.Contains(err.Error(), aclsDisabled))
		l.acls.asked.Store(true)
	}
	return !l.acls.off.Load(), nil
}
