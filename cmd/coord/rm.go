package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/subtree"
)

// An rmCall is a command line of rm.
type rmCall struct {
	path                     string
	recursive, force, dryRun bool
	version                  *versionFlag
}

func (a *app) rmCommand() *cobra.Command {
	var call rmCall
	cmd := &cobra.Command{
		Use:   "rm PATH",
		Short: "Delete a node",
		Long: `Delete a node or, with -r, a whole subtree.

Nothing is deleted if a running program depends on any of it: an ephemeral node such
as a registration, a queue's item that a consumer has taken, the state of a schedule
or of partitions or, with -r, a lock. The message then lists what is in use.`,
		Example: `  coord rm -r --dry-run /config/old`,
		Args:    pathAnd(0),
		RunE: func(_ *cobra.Command, args []string) error {
			call.path = pathIn(args)
			if call.recursive && call.path != "/" && strings.HasSuffix(args[0], "/") {
				return usagef("PATH ends with a slash, as it does when a variable after the slash is unset; to delete all of %q, leave the slash out", call.path)
			}
			err := a.withSession(call.run)
			if !call.recursive && errors.Is(err, coord.ErrNotEmpty) {
				return fmt.Errorf("%w; give -r to delete them too", err)
			}
			return withForceHint(err, "deleted")
		},
	}
	cmd.Flags().BoolVarP(&call.recursive, "recursive", "r", false, "delete everything below it too")
	cmd.Flags().BoolVar(&call.force, "force", false, "delete also what is in use")
	cmd.Flags().BoolVar(&call.dryRun, "dry-run", false, "print the paths and say what is in use, but delete nothing")
	call.version = addVersionFlag(cmd)
	return cmd
}

func (c *rmCall) run(ctx context.Context, s coord.Session) error {
	switch {
	case !c.force || c.dryRun:
		return c.runChecked(ctx, s)
	case c.recursive:
		return c.forceTree(ctx, s)
	}
	return s.Nodes().Delete(ctx, c.path, c.version.conditions()...)
}

// forceTree names a lock that is in its way. On ZooKeeper, a lock's entries are children of its node.
func (c *rmCall) forceTree(ctx context.Context, s coord.Session) error {
	err := s.Nodes().DeleteTree(ctx, c.path, c.version.conditions()...)
	if !errors.Is(err, coord.ErrNotEmpty) {
		return err
	}
	if locks, _ := s.Locks(ctx, c.path); len(locks) > 0 { // The error stands, with a name or without.
		err = fmt.Errorf("%w: %q is held by %.80q, and rm removes no holder", err, locks[0].Path, locks[0].Entries[0].ID)
	}
	return fmt.Errorf("%w; other nodes may have been deleted", err)
}

func (c *rmCall) runChecked(ctx context.Context, s coord.Session) error {
	removal, err := subtree.NewRemoval(ctx, s, c.path, c.recursive)
	if err != nil {
		return err
	}
	if err := c.version.check(c.path, removal.Nodes[c.path]); err != nil {
		return err
	}
	if c.dryRun {
		if err := c.preview(ctx, s, removal); err != nil {
			return err
		}
	}
	switch err := removal.Check(ctx); {
	case err != nil && c.force: // It is a dry run, and the real one would go on.
		warn(err)
		return nil
	case err != nil || c.dryRun:
		return err
	}
	err = removal.Delete(ctx)
	if errors.Is(err, coord.ErrBadVersion) || c.recursive && errors.Is(err, coord.ErrNotEmpty) {
		return fmt.Errorf("%w; someone may be writing there. Stop the writer and run it again, or give --force", err)
	}
	return err
}

// preview prints the paths that would be deleted.
func (c *rmCall) preview(ctx context.Context, s coord.Session, removal *subtree.Removal) error {
	if !c.recursive {
		switch below, err := children(ctx, s, c.path); {
		case err != nil:
			return err
		case len(below) > 0:
			return fmt.Errorf("%q: %w", c.path, coord.ErrNotEmpty)
		}
	}
	return printNames(slices.Sorted(maps.Keys(removal.Nodes)), false)
}

// withForceHint adds the way out to an error about nodes that are in use.
func withForceHint(err error, done string) error {
	switch {
	case errors.Is(err, subtree.ErrInUse):
		return fmt.Errorf("%w\nNothing was %s. Stop the programs that use it, or give --force to go on regardless", err, done)
	case errors.Is(err, subtree.ErrUseUnknown) && errors.Is(err, coord.ErrDenied):
		return fmt.Errorf("%w; nothing was %s, and --force skips this check", err, done)
	}
	return err
}
