//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestMistakesAreNamed(t *testing.T) {
	t.Parallel()
	garbage := filepath.Join(t.TempDir(), "garbage")
	check(t, os.WriteFile(garbage, []byte("no program"), 0o755))
	const secretURL = "mem://user:hunter2@name"
	for _, c := range []struct {
		url, line string
		code      int
		message   string
	}{
		{"", "ls", exitUsage, "give --url or set COORD_URL"},
		{"redis://user:hunter2@name", "ls", exitUsage, `unknown scheme "redis"`},
		{secretURL + "?tokn=hunter2", "ls", exitUsage, "tokn"},
		{"mem://user:hunter2@h1/app,h2/app?tls=true", "ls", exitUsage, "a host after its namespace or parameters; these come once"},
		{"mem://user@name?password_file=/dev/zero", "ls", exitUsage, "the limit is 65536 bytes"},
		{secretURL + "?tls_ca_file=/dev/zero", "ls", exitUsage, "the limit is 4194304 bytes"},
		{secretURL, "ls --url=", exitUsage, "missing or empty"},
		{secretURL, "help nothing", exitUsage, `unknown command "nothing"`},
		{secretURL, "completion fsh", exitUsage, "name a shell"},
		{secretURL, "set /a -1", exitUsage, `put "--" before a VALUE`},
		{secretURL, "lok", exitUsage, "Did you mean"},
		{secretURL, "lock", exitUsage, "PATH is missing"},
		{secretURL, "lock /a", exitUsage, "COMMAND is missing"},
		{secretURL, "lock /a ls", exitUsage, `"--" must come between`},
		{secretURL, "lock /a ls -l", exitUsage, `"--" must come between`},
		{secretURL, "lock a -- ls", exitUsage, "slash"},
		{secretURL, "lock -w soon /a -- ls", exitUsage, "such as 500ms"},
		{secretURL, "elect --stop-margin 1h /a -- ls", exitUsage, "more than a third"},
		{secretURL, "cron", exitUsage, "SPEC or PATH is missing"},
		{secretURL, "cron @daily -- ls", exitUsage, "SPEC or PATH is missing"},
		{secretURL, "cron @daily /a", exitUsage, "COMMAND is missing"},
		{secretURL, "cron @daily /a ls", exitUsage, `"--" must come between`},
		{secretURL, "cron @daily /a ls -l", exitUsage, `"--" must come between`},
		{secretURL, "cron 0 2 * * * /a -- ls", exitUsage, "in quotes"},
		{secretURL, "cron @daily a -- ls", exitUsage, "slash"},
		{secretURL, "cron --catch-up=-1 @daily /a -- ls", exitUsage, "--catch-up must not be negative"},
		{"", "cron @often /a -- ls", exitUsage, "unrecognized nickname"},
		{"", "cron TZ=Mars/Olympus /a -- ls", exitUsage, "unknown time zone"},
		{secretURL, "cron @daily /a -- no-such-program", exitNotFound, "no-such-program"},
		{secretURL, "lock /a -- no-such-program", exitNotFound, "no-such-program"},
		{secretURL, "lock /a -- /", exitCannotRun, "directory"},
		{secretURL, "lock /a -- " + garbage, exitCannotRun, "exec format error"},
		{secretURL, "set /a b c", exitUsage, "too many arguments"},
		{secretURL, "get --\x1b[2J", exitUsage, `--\x1b[2J`},
		{secretURL, "ls --timeout 0", exitUsage, "above zero"},
		{secretURL, "LOCKS", exitUsage, "Did you mean"},
		{secretURL, "locks jobs", exitUsage, "slash"},
		{secretURL, "break /a 41", exitUsage, "--token is missing"},
		{secretURL, "break /a --token 0x29", exitUsage, "TOKEN column"},
		{secretURL, "break /a/ --token 010", exitNoEntry, `token 10 is not in the line at "/a"`},
		{secretURL, "revoke /a", exitNoEntry, "nobody holds"},
		{secretURL, "counter GET /a", exitUsage, "get, set or add"},
		{secretURL, "counter add /a", exitUsage, "N is missing"},
		{secretURL, "counter add /a -1.5", exitUsage, "want a whole number"},
		{secretURL, "counter set /a 1,000", exitUsage, "no separators"},
		{secretURL, "counter set /a 9223372036854775808", exitUsage, "fit in 64 bits"},
		{secretURL, "counter set /a -2147483649 --bits 32", exitUsage, "fit in a counter of 32 bits"},
		{secretURL, "counter get /a --bits 8", exitUsage, "want 32 or 64"},
		{secretURL, "export /a", exitNoNode, "no such node"},
		{secretURL, "export /a file", exitUsage, "coord export PATH > FILE"},
		{secretURL, "import /a file", exitUsage, "coord import PATH < FILE"},
		{secretURL, "import /a --max-skip -1", exitUsage, "negative"},
		{"", "export " + secretURL, exitUsage, "PATH is a URL"},
		{"", "counter set /a " + secretURL + "/a/long/namespace/that/goes/on", exitUsage, "want a whole number"},
		{"", "counter set /a mem://a-user-with-a-longer-name:hunter2-and-more@name", exitUsage, "want a whole number"},
		{"", "status " + secretURL, exitUsage, "PATH is a URL"},
		{"", "ls -url=" + secretURL, exitUsage, "unknown shorthand flag"},
		{"", secretURL + " ls", exitUsage, "unknown command"},
	} {
		p := start(t, c.url, strings.Fields(c.line)...).wantExit(c.code).wantOutput("").wantMessage(c.message)
		if said := p.stderr.String(); strings.Contains(said, "hunter2") {
			t.Errorf("%q shows the password: %s", c.line, said)
		}
	}
}

func TestPasswordComesFromAPipe(t *testing.T) {
	t.Parallel()
	const url = "mem://user@name?password_file=/dev/stdin"
	start(t, url, "ls").finish("hunter2\n").wantExit(0)
	start(t, url, "ls").finish("").wantExit(exitUsage).wantMessage("empty file")
}

func TestHelpVersionAndCompletion(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"":                "Available Commands",
		"lock --help":     "--no-wait",
		"help exit-codes": "75     busy",
		"set --help":      "coord counter set",
		"get --help":      "coord counter get",
		"version":         "coord ",
		"--version":       "coord ",
		"completion bash": "__start_coord",
		"__complete st":   "status",
	} {
		out := start(t, "mem://user:hunter2@name", strings.Fields(line)...).wantExit(0).stdout.String()
		if !strings.Contains(out, want) || strings.Contains(out, "hunter2") || strings.Contains(out, guardName) {
			t.Errorf("%q: want %q and nothing private in:\n%s", line, want, out)
		}
	}
}
