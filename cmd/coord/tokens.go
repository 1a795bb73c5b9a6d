package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/coord/coord/move"
)

func (a *app) tokensCommand() *cobra.Command {
	var above tokenFlag
	raise := &cobra.Command{
		Use:   "raise --above N",
		Short: "Make every later token higher than N",
		Long: `Make every later token of the namespace higher than N, which is the highest that any
resource has seen. It is for servers that were wiped or restored from a backup.

If there is any lock or ephemeral node, nothing changes and the exit code is 75.
Otherwise it takes about ten seconds, in which every open session learns of it.`,
		Example: `  coord tokens raise --above 5000000`,
		Args: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("above") {
				return errors.New("--above is missing")
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: func(*cobra.Command, []string) error {
			return a.withURL(func(ctx context.Context) error {
				raised, err := move.RaiseTokens(ctx, move.Side{URL: a.url}, uint64(above))
				if err != nil {
					return withMoveRemedy(err)
				}
				if raised {
					_, err = fmt.Printf("raised: tokens are now above %d\n", above)
				} else {
					_, err = fmt.Printf("unchanged: tokens are above %d already\n", above)
				}
				return err
			})
		},
	}
	raise.Flags().Var(&above, "above", "the highest token that any resource has seen")
	return groupCommand("tokens", "Raise the tokens after a restore", raise)
}
