package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/coord/coord/backends/postgres"
)

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema [ROLE...]",
		Short: "Print the SQL that prepares a PostgreSQL database",
		Long: `Print the SQL that installs, upgrades or repairs the schema "coord" in a PostgreSQL database,
and lets each ROLE use it. It is for an administrator, where sessions may not do that
themselves or have several roles. The SQL is safe to run while sessions are at work.
The command needs no URL.`,
		Example: `  coord schema billing | psql -v ON_ERROR_STOP=1 shop`,
		Args: func(_ *cobra.Command, roles []string) error {
			if slices.Contains(roles, "") {
				return errors.New("ROLE is empty")
			}
			return nil
		},
		RunE: func(_ *cobra.Command, roles []string) error {
			_, err := fmt.Print(postgres.Schema(roles...))
			return err
		},
	}
}
