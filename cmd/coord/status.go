package main

import (
	"context"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/wait"
)

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status PATH",
		Short: "Show the holders and waiters of a lock, an election or a semaphore",
		Args:  pathAnd(0),
	}
	listing[status]{readStatus, watchStatus, printStatus, printJSON[status]}.serve(a, cmd)
	return cmd
}

// A status is everyone at a path. It is never nil, which JSON would show as null.
type status []participant

type participant struct {
	ID           string `json:"id"`
	Token        uint64 `json:"token"`
	Holding      bool   `json:"holding"`
	Kind         string `json:"kind,omitempty"`
	MayBeWaiting bool   `json:"may_be_waiting,omitempty"`
}

func participantAt(lock coord.LockInfo, i int) participant {
	e := lock.Entries[i]
	return participant{e.ID, e.Token, e.Holding, e.Kind, isLeases(lock) && i == len(lock.Entries)-1}
}

func (p participant) state() string {
	switch {
	case p.MayBeWaiting:
		return "holding?"
	case p.Holding:
		return "holding"
	}
	return "waiting"
}

func readStatus(ctx context.Context, s coord.Session, path string) (status, error) {
	line, err := s.Mutex(path).Participants(ctx)
	switch {
	case err != nil:
		return nil, err
	case len(line) == 0 && len(linesOf(path)) > 1:
		return readSemaphore(ctx, s, path)
	case strings.HasSuffix(path, leasesSuffix):
		if leases, err := readLeases(ctx, s, path); err != nil || len(leases) > 0 {
			return leases, err
		}
	}
	now := status{}
	for _, p := range line {
		now = append(now, participant{ID: p.ID, Token: p.Token, Holding: p.Holding})
	}
	return now, nil
}

// readSemaphore returns its leases, and then those who wait for one.
func readSemaphore(ctx context.Context, s coord.Session, path string) (status, error) {
	// Only Locks gives kinds, but it searches all below a path, which may be much.
	if line, err := s.Mutex(path + leasesSuffix).Participants(ctx); err != nil || len(line) == 0 {
		return status{}, err
	}
	now, err := readLeases(ctx, s, path+leasesSuffix)
	if err != nil || len(now) == 0 {
		return now, err
	}
	waiters, err := s.Mutex(path + gateSuffix).Participants(ctx)
	for _, p := range waiters {
		now = append(now, participant{ID: p.ID, Token: p.Token})
	}
	return now, err
}

func readLeases(ctx context.Context, s coord.Session, path string) (status, error) {
	locks, err := s.Locks(ctx, path)
	now := status{}
	if leases, ok := leasesOf(locks, path); ok && leases.Path == path {
		for i := range leases.Entries {
			now = append(now, participantAt(leases, i))
		}
	}
	return now, err
}

// watchStatus yields the status, now and when it changes. It reads it again whenever one
// of the path's lines has changed.
func watchStatus(ctx context.Context, s coord.Session, path string) iter.Seq2[status, error] {
	return func(yield func(status, error) bool) {
		var observers sync.WaitGroup
		defer observers.Wait()
		watching, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		changed := make(wait.Bell, 1)
		for _, line := range linesOf(path) {
			observers.Go(func() { fail(signalChanges(watching, s.Mutex(line), changed)) })
		}
		rider := core.Of(s).Rider(ctx, path)
		for last := status(nil); ; {
			select {
			case <-changed:
			case <-watching.Done():
				if ctx.Err() == nil {
					yield(nil, context.Cause(watching))
				}
				return
			}
			var now status
			err := rider.Do(ctx, func() (err error) {
				now, err = readStatus(ctx, s, path)
				return err
			})
			news := last == nil || err != nil || !slices.Equal(last, now)
			if ctx.Err() != nil || news && !yield(now, err) {
				return
			}
			last = now
		}
	}
}

func signalChanges(ctx context.Context, line coord.Mutex, changed wait.Bell) error {
	for _, err := range line.Observe(ctx) {
		if err != nil {
			return err
		}
		changed.Ring()
	}
	return nil
}

func printStatus(_ string, now status) error {
	if len(now) == 0 {
		_, err := fmt.Println("free")
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "STATE\tTOKEN\tID")
	for _, p := range now {
		fmt.Fprintf(table, "%s\t%d\t%s\n", p.state(), p.Token, escape(p.ID, ""))
	}
	if last := slices.IndexFunc(now, func(p participant) bool { return p.MayBeWaiting }); last >= 0 {
		fmt.Fprintf(table, "%s; %s\n", count(last+1, "lease"), aboutLeases)
	}
	return table.Flush()
}
