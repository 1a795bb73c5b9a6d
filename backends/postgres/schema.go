package postgres

import (
	"embed"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// To change the schema, edit its SQL in place and raise the revision; a test says when that is due.
// The SQL runs on every earlier revision while sessions are at work, and calls that are running keep
// their old bodies. So only add: columns with defaults, and routines with new signatures.
// A session whose role may not upgrade stays on an earlier revision; see [lease.has].
const (
	// revision is what the SQL makes.
	revision = 4
	// oldestClient is the earliest revision whose sessions can work with what the SQL makes.
	oldestClient = 1
	// version never changes: sessions of revision 1 refuse any other.
	version = 1
)

// The revisions that brought what a session must not take for granted.
const (
	holdsBack     = 2 // grants, after lost commits
	checksCreated = 2
	handsOn       = 3 // the time for which a closing session has watched a lease
	hasFastPath   = 4
)

//go:embed *.sql
var sqlFiles embed.FS

func sqlFile(name string) string {
	sql, err := sqlFiles.ReadFile(name + ".sql")
	if err != nil {
		panic(err)
	}
	return string(sql)
}

// installSQL returns statements for one transaction. A session's give up at once if the
// tables are in use, and leave a schema of this revision alone.
func installSQL(bySession bool) string {
	var definitions []string
	for _, name := range []string{"tables", "tokens", "gate", "triggers", "copies", "forgotten", "lease", "line", "asks", "batch", "nodes", "revision1"} {
		definitions = append(definitions, sqlFile(name))
	}
	return strings.NewReplacer(
		"{{definitions}}", strings.Join(definitions, "\n"), "{{revision}}", strconv.Itoa(revision), "{{oldest client}}", strconv.Itoa(oldestClient),
		"{{by session}}", strconv.FormatBool(bySession),
	).Replace(sqlFile("install"))
}

const askForSchema = `an administrator can make or repair the schema, and grant its use, with the SQL from "coord schema ROLE"`

const grantsSQL = `GRANT USAGE ON SCHEMA coord TO %[1]s;
GRANT SELECT, UPDATE ON coord.state TO %[1]s;
GRANT SELECT, INSERT, UPDATE, DELETE ON coord.leases, coord.entries, coord.nodes, coord.signposts, coord.changes TO %[1]s;
GRANT USAGE, UPDATE ON SEQUENCE coord.tokens TO %[1]s;
GRANT EXECUTE ON ALL ROUTINES IN SCHEMA coord TO %[1]s;
`

// Schema returns the SQL that installs, upgrades or repairs the schema, and grants the roles
// what sessions need. It is for databases in which sessions may not do that themselves.
// The SQL is safe to run while sessions are at work, and leaves a newer schema as it is.
func Schema(roles ...string) string {
	var grants strings.Builder
	for _, role := range roles {
		fmt.Fprintf(&grants, grantsSQL+"\n", pgx.Identifier{role}.Sanitize())
	}
	return "BEGIN;\n\n" + installSQL(false) + "\n" + grants.String() + "COMMIT;\n"
}
