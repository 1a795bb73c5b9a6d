package postgres

import (
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/coord/coord/driver"
)

// schemaVersion is the one that the files below make.
const schemaVersion = 1

var (
	//go:embed tables.sql
	tablesSQL string
	//go:embed triggers.sql
	triggersSQL string
	//go:embed lease.sql
	leaseSQL string
	//go:embed line.sql
	lineSQL string
	//go:embed nodes.sql
	nodesSQL string
)

func schemaSQL() string {
	return tablesSQL + "\n" + triggersSQL + "\n" + leaseSQL + "\n" + lineSQL + "\n" + nodesSQL
}

const askForSchema = `an administrator can make the schema and grant its use with the SQL from "coord schema ROLE"`

const grantsSQL = `GRANT USAGE ON SCHEMA coord TO %[1]s;
GRANT SELECT, UPDATE ON coord.state TO %[1]s;
GRANT SELECT, INSERT, UPDATE, DELETE ON coord.leases, coord.entries, coord.nodes, coord.signposts, coord.changes TO %[1]s;
GRANT USAGE, UPDATE ON SEQUENCE coord.tokens TO %[1]s;
GRANT EXECUTE ON ALL ROUTINES IN SCHEMA coord TO %[1]s;
`

// Schema returns the SQL that makes the schema unless it is there, and grants the roles
// what sessions need. It is for databases in which sessions may not create a schema.
func Schema(roles ...string) string {
	var grants strings.Builder
	for _, role := range roles {
		fmt.Fprintf(&grants, grantsSQL+"\n", pgx.Identifier{role}.Sanitize())
	}
	install := "DO $install$ BEGIN IF to_regclass('coord.state') IS NULL THEN\n\n" + schemaSQL() + "\nEND IF; END $install$;\n\n"
	return "BEGIN;\n\n" + install + grants.String() + "COMMIT;\n"
}

// An installation is the row of coord.state.
type installation struct {
	Version int
	Salt    []byte
}

// installed returns the database's installation, and makes it if there is none.
func (c *conn) installed(ctx context.Context) (installation, error) {
	const sql = "SELECT version, salt FROM coord.state" // Every later version must answer this.
	found, err := only(query[installation](ctx, c.work, sql))
	if hasState(err, noTable) {
		// Statements that are sent together are one transaction. If several sessions
		// send them at once, the others wait for the first, and then fail.
		failure := c.work.use(ctx, func(ctx context.Context, k *link) error { return k.PgConn().Exec(ctx, schemaSQL()).Close() })
		if found, err = only(query[installation](ctx, c.work, sql)); hasState(err, noTable) && failure != nil {
			err = fmt.Errorf("make the schema: %w", failure)
		}
	}
	if err == nil && found.Version != schemaVersion {
		err = fmt.Errorf(`%w: the schema "coord" has version %d, and this release knows only %d; upgrade this program`, driver.ErrRefused, found.Version, schemaVersion)
	}
	return found, err
}
