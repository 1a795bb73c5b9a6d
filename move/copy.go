package move

import (
	"context"
	"errors"
	"iter"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
)

const (
	maxBatch     = 24 // as driver.Copier says
	writesAtOnce = 8
)

// carryOut makes a plan's writes, each only while the signpost has a version. So a command
// that has been overtaken changes nothing, however late its requests arrive.
func (v *visitor) carryOut(ctx context.Context, p plan, version uint64, progress func(done, total int)) error {
	var mu sync.Mutex
	done, total := 0, p.size()
	count := func(n int) {
		mu.Lock()
		defer mu.Unlock()
		done += n
		progress(done, total)
	}
	count(0)
	for _, round := range p.rounds {
		writes, ctx := someAtOnce(ctx)
		for batch := range batchesOf(round) {
			writes.Go(func() error {
				err := v.copy(ctx, func(ctx context.Context, c driver.Copier) error { return c.WriteTree(ctx, version, batch) })
				if err == nil {
					count(len(batch))
				}
				return err
			})
		}
		if err := writes.Wait(); err != nil {
			return err
		}
	}
	writes, ctx := someAtOnce(ctx)
	for path, sequence := range p.sequences {
		writes.Go(func() (err error) {
			for reached := int64(0); reached < sequence && err == nil; {
				err = v.copy(ctx, func(ctx context.Context, c driver.Copier) (err error) {
					reached, err = c.RaiseSequence(ctx, version, path, sequence)
					return err
				})
			}
			if err == nil {
				count(1)
			}
			return err
		})
	}
	return writes.Wait()
}

func someAtOnce(ctx context.Context) (*errgroup.Group, context.Context) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writesAtOnce)
	return group, ctx
}

// copy makes one write of a copy. One that gets no answer fails the attempt, since it
// could land after a later one.
func (v *visitor) copy(ctx context.Context, op func(context.Context, driver.Copier) error) error {
	err := v.write(ctx, func(ctx context.Context, l port.Lease) error { return op(ctx, l.Mover()) })
	if errors.Is(err, driver.ErrBadVersion) {
		return errOvertaken
	}
	return err
}

func batchesOf(steps []driver.Step) iter.Seq[[]driver.Step] {
	return func(yield func([]driver.Step) bool) {
		for len(steps) > 0 {
			n, size := 1, len(steps[0].Data)
			for ; n < min(len(steps), maxBatch) && size+len(steps[n].Data) <= coord.MaxDataSize; n++ {
				size += len(steps[n].Data)
			}
			if !yield(steps[:n]) {
				return
			}
			steps = steps[n:]
		}
	}
}
