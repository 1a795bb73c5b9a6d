package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/subtree"
)

const defaultMaxSkip = 100_000

func (a *app) importCommand() *cobra.Command {
	opts := subtree.Options{Progress: new(subtree.Progress)}
	var partial bool
	cmd := &cobra.Command{
		Use:   "import PATH",
		Short: "Make a subtree from an export on standard input",
		Long: fmt.Sprintf(`Make the nodes of an export under PATH. The whole file is checked first, and may
have %d nodes and %d MiB. Nothing is deleted, and a node that has its value
already is passed over, so after an interruption run the same import again.

It refuses an export that is cut short. It also refuses to change the state of a
running schedule, queue or set of partitions, and to bring back served items.

Items that are put on a queue later must get higher numbers than those imported.
So import uses up the numbers of the items that the queue has already served, at
two transactions for each twelve.`, subtree.MaxNodes, subtree.MaxFileSize>>20),
		Example: `  coord import /config < config.jsonl
  coord export --url "$OLD" / | coord import --url "$NEW" /`,
		Args: pathAndNoFile("<"),
		RunE: func(_ *cobra.Command, args []string) error {
			switch {
			case opts.MaxSkip < 0:
				return usagef("--max-skip is negative")
			case isTerminal(os.Stdin):
				return usagef("standard input is a terminal: give the file as in coord import PATH < FILE")
			}
			nodes, err := subtree.Parse(os.Stdin)
			if _, miscounted := errors.AsType[*subtree.CountError](err); err != nil && (!miscounted || !partial) {
				return withRemedy(err)
			}
			var result subtree.Result
			err = a.withSession(func(ctx context.Context, s coord.Session) (err error) {
				defer showProgress(ctx, func() string { return describeImport(opts.Progress) })()
				result, err = subtree.Import(ctx, s, pathIn(args), nodes, opts)
				return err
			})
			if err != nil {
				return withRemedy(err)
			}
			for _, parent := range result.Behind {
				notef("the sequence of %s was left alone: new sequential nodes there may come before the imported ones", parent)
			}
			_, err = fmt.Printf("%d created, %d replaced, %d unchanged\n", result.Created, result.Replaced, result.Unchanged)
			return err
		},
	}
	cmd.Flags().BoolVar(&opts.Overwrite, "overwrite", false, "replace the values of nodes that have other ones")
	cmd.Flags().BoolVar(&opts.Force, "force", false, "change also the state of a running recipe, and bring back items that a queue has served")
	cmd.Flags().BoolVar(&partial, "partial", false, "accept an export from which lines were removed on purpose")
	cmd.Flags().Int64Var(&opts.MaxSkip, "max-skip", defaultMaxSkip, "use up at most `N` sequence numbers in all")
	cmd.Flags().BoolVar(&opts.LeaveSequences, "leave-sequences", false, "leave alone the sequences that --max-skip does not cover, and go on")
	return cmd
}

func describeImport(p *subtree.Progress) string {
	if p.ToWrite.Load() == 0 {
		return "comparing the nodes"
	}
	text := fmt.Sprintf("%d of %d nodes", p.Written.Load(), p.ToWrite.Load())
	if p.ToSkip.Load() > 0 {
		text += fmt.Sprintf(", %d of %d sequence numbers", p.Skipped.Load(), p.ToSkip.Load())
	}
	return text
}

// withRemedy adds to an import's error what to do next.
func withRemedy(err error) error {
	if _, ok := errors.AsType[*subtree.CountError](err); ok {
		return fmt.Errorf("%w; nothing was imported. Export it again, or give --partial if these are the lines that you want", err)
	}
	if _, ok := errors.AsType[*subtree.DiffersError](err); ok {
		return fmt.Errorf("%w; nothing was imported, and --overwrite would replace what differs", err)
	}
	if far, ok := errors.AsType[*subtree.SequenceError](err); ok {
		return codedError{fmt.Errorf("%w; nothing was imported. Give --max-skip %d to wait for that, or --leave-sequences if the order does not matter", err, far.Needed), exitUsage}
	}
	if errors.Is(err, subtree.ErrServed) {
		return fmt.Errorf("%w; nothing was imported, and --force would have the file's items delivered again", err)
	}
	if errors.Is(err, subtree.ErrPartial) {
		return fmt.Errorf("%w: run it again", err)
	}
	return withForceHint(err, "imported")
}
