package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"iter"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/wait"
)

func (a *app) locksCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "locks [PREFIX]",
		Short: "Show every lock, election and semaphore at or below a path",
		Long: `Show the holders and waiters of every lock, election and semaphore at or below
PREFIX, "/" by default. An age counts from when that entry joined the line.

--watch looks about once a second, so it can miss a short hold.`,
		Example: `  coord locks
  coord locks /jobs --json`,
		Args: optionalPath,
	}
	read := func(ctx context.Context, s coord.Session, prefix string) ([]coord.LockInfo, error) {
		return s.Locks(ctx, prefix)
	}
	listing[[]coord.LockInfo]{read, pollLocks, printLocks, printLocksJSON}.serve(a, cmd)
	return cmd
}

// Between two listings lies four times what the first took, within these bounds, since
// the servers may be in trouble already.
const (
	leastRest = time.Second
	mostRest  = 10 * time.Second
)

// pollLocks yields the locks, now and when they are found changed.
func pollLocks(ctx context.Context, s coord.Session, prefix string) iter.Seq2[[]coord.LockInfo, error] {
	return func(yield func([]coord.LockInfo, error) bool) {
		var last []coord.LockInfo
		rider := core.Of(s).Rider(ctx, prefix)
		for first := true; ; first = false {
			var locks []coord.LockInfo
			var took time.Duration
			err := rider.Do(ctx, func() (err error) {
				began := time.Now()
				locks, err = s.Locks(ctx, prefix)
				took = time.Since(began)
				return err
			})
			news := first || err != nil || !slices.EqualFunc(last, locks, sameLock)
			if ctx.Err() != nil || news && !yield(locks, err) {
				return
			}
			last = locks
			if wait.Sleep(ctx, min(max(4*took, leastRest), mostRest)) != nil {
				return
			}
		}
	}
}

// sameLock passes over differences in Since, which is only an estimate.
func sameLock(a, b coord.LockInfo) bool {
	return a.Path == b.Path && slices.EqualFunc(a.Entries, b.Entries, func(a, b coord.EntryInfo) bool {
		return a.Participant == b.Participant && a.Revoked == b.Revoked && a.Since.IsZero() == b.Since.IsZero()
	})
}

func printLocks(prefix string, locks []coord.LockInfo) error {
	if len(locks) == 0 {
		_, err := fmt.Println("no locks at or below", prefix)
		return err
	}
	out := bufio.NewWriter(os.Stdout)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PATH\tKIND\tSTATE\tTOKEN\tAGE\tID")
	for _, lock := range locks {
		for i, e := range lock.Entries {
			state, age := participantAt(lock, i).state(), "-"
			if e.Revoked {
				state += ",revoked"
			}
			if !e.Since.IsZero() {
				age = ageOf(e).String()
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%s\n", escape(lock.Path, ""), escape(e.Kind, ""), state, e.Token, age, cmp.Or(escape(e.ID, ""), "-"))
		}
	}
	err := cmp.Or(table.Flush(), out.Flush())
	if slices.ContainsFunc(locks, isLeases) {
		notef("%s", aboutLeases)
	}
	return err
}

func printLocksJSON(locks []coord.LockInfo) error {
	type entry struct {
		participant
		Revoked bool       `json:"revoked"`
		Since   *time.Time `json:"since"`
		Age     *int64     `json:"age_seconds"`
	}
	type line struct {
		Path    string  `json:"path"`
		Entries []entry `json:"entries"`
	}
	lines := make([]line, len(locks))
	for i, lock := range locks {
		lines[i].Path = lock.Path
		for j, e := range lock.Entries {
			out := entry{participant: participantAt(lock, j), Revoked: e.Revoked}
			if !e.Since.IsZero() {
				out.Since, out.Age = new(e.Since.UTC().Truncate(time.Second)), new(int64(ageOf(e).Seconds()))
			}
			lines[i].Entries = append(lines[i].Entries, out)
		}
	}
	return printJSON(lines)
}

// ageOf is never negative, although Since may come from a clock that is ahead of ours.
func ageOf(e coord.EntryInfo) time.Duration {
	return max(time.Since(e.Since), 0).Truncate(time.Second)
}

// entriesAt returns the line at a clean path, out of a listing.
func entriesAt(locks []coord.LockInfo, path string) []coord.EntryInfo {
	if i := slices.IndexFunc(locks, func(lock coord.LockInfo) bool { return lock.Path == path }); i >= 0 {
		return locks[i].Entries
	}
	return nil
}
