package consul

import (
	"context"
	"slices"
	"sort"
	"strings"

	"github.com/coord/coord/driver"
)

// A view is the part of a snapshot that a watch is about: a key and, if dir is
// set, which keys are under that.
type view struct{ key, dir string }

func (v view) below(s *snapshot) []string {
	if v.dir == "" && v.key != "" {
		return nil
	}
	from, _ := slices.BinarySearch(s.keys, v.dir)
	rest := s.keys[from:]
	return rest[:sort.Search(len(rest), func(i int) bool { return !strings.HasPrefix(rest[i], v.dir) })]
}

// differs reports whether the view has surely changed between two snapshots, and
// else whether it may have changed and changed back.
func (v view) differs(a, b *snapshot) (surely, maybe bool) {
	before, there := a.find(v.key)
	after, still := b.find(v.key)
	surely = before != after || there != still || !slices.Equal(v.below(a), v.below(b))
	return surely, a.index != b.index && (!there || v.dir != "")
}

// watch calls fire when the view changes. The first topic is about the view
// alone, so any news of it counts; the others are wider.
func (c *conn) watch(ctx context.Context, v view, fire func(), topics ...topic) error {
	sub := c.subscribe(nil, topics...)
	base, err := sub.next(ctx)
	if err != nil {
		sub.end()
		return err
	}
	follow := func() {
		defer fire()
		defer sub.end()
		for ctx, doubted := ctx, false; ; {
			now, err := sub.next(ctx)
			if err != nil {
				return
			}
			surely, maybe := v.differs(base, now)
			if surely || now.index != base.index && sub.poller.topic == topics[0] {
				return
			}
			if maybe && !doubted { // Firing at once would wake every watch for every write.
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, c.pollWait()) //nolint:fatcontext // It happens once.
				defer cancel()
				doubted = true
			}
		}
	}
	if !c.workers.Go(follow) {
		return driver.ErrUnavailable
	}
	return nil
}
