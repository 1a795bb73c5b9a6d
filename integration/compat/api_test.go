package compat

import (
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// closedLeaks are fields of the unexported type behind coord.Option. No page of the manual has
// shown them, and only generics or reflection could reach them. CHANGELOG.md has the upgrade step.
var closedLeaks = []string{"config.Core: removed", "config.Driver: removed", "config.Settings: removed"}

// It runs before the parallel tests, whose peers it would starve.
func TestAPI(t *testing.T) {
	optIn(t)
	for _, r := range releases {
		t.Run(r.commit[:7], func(t *testing.T) {
			for _, change := range breakingChanges(t, buildAPIDiff(t), export(t, r.commit), root) {
				if !slices.Contains(closedLeaks, change) {
					t.Error(change)
				}
			}
		})
	}
}

func buildAPIDiff(t *testing.T) string {
	return build(t, "apidiff", filepath.Join(root, "tools"), "golang.org/x/exp/cmd/apidiff")
}

// breakingChanges compares the module in two directories, and returns what
// apidiff finds incompatible and another module could notice.
func breakingChanges(t *testing.T, apidiff, before, after string) (changes []string) {
	api := filepath.Join(t.TempDir(), "api")
	run(t, before, apidiff, "-m", "-w", api, module)
	commands := strings.Fields(string(run(t, before, "go", "list", "-f", `{{if eq .Name "main"}}{{.ImportPath}}{{end}}`, "./...")))

	// Its exit status does not tell whether it found any.
	for line := range strings.Lines(string(run(t, after, apidiff, "-m", "-incompatible", api, module))) {
		change := strings.TrimSpace(strings.TrimPrefix(line, "- "))
		if !outsideTheAPI(change, commands) && !onlyRenamesAnOptionsTarget(change) {
			changes = append(changes, change)
		}
	}
	return changes
}

// outsideTheAPI reports a change to a command, which cannot be imported, or the
// removal of a package of integration tests.
func outsideTheAPI(change string, commands []string) bool {
	return strings.HasPrefix(change, "package "+module+"/integration/") ||
		slices.ContainsFunc(commands, func(command string) bool {
			return change == "package "+command+": removed" || strings.HasPrefix(change, "."+strings.TrimPrefix(command, module)+".")
		})
}

var optionChange = regexp.MustCompile(`^\S+: changed from func\(\*([^\s()]+)\)(.*) to func\(\*([^\s()]+)\)(.*)$`)

// onlyRenamesAnOptionsTarget reports a change such as LockOption's from
// func(*core.Claim) to func(*core.Request). apidiff tells other packages' types
// apart by name, even if no program can write that name.
func onlyRenamesAnOptionsTarget(change string) bool {
	m := optionChange.FindStringSubmatch(change)
	return m != nil && hidden(m[1]) && hidden(m[3]) && m[2] == m[4]
}

var hiddenType = regexp.MustCompile(`^([a-z]\w*|` + regexp.QuoteMeta(module) + `(/\w+)*/internal(/\w+)*\.\w+)$`)

// hidden reports whether a type is unexported or internal.
func hidden(name string) bool {
	return hiddenType.MatchString(name) && types.Universe.Lookup(name) == nil
}

// miniature has the shapes of the real API.
var miniature = map[string]string{
	"go.mod": "module " + module + "\n\ngo 1.26\n",
	"coord.go": `package coord
		import "` + module + `/internal/core"
		type Session interface { Close() error; core.Sealed }
		type LockOption func(*core.Claim)
		func Fill(*string) {}
		func Open(url string) (Session, error) { return nil, nil }`,
	"internal/core/core.go": `package core
		type Sealed interface{ session() *Claim }
		type Claim struct{ Limit int }`,
	"driver/driver.go":         "package driver; type Lease interface{ Renew() }",
	"backends/all/all.go":      "package all",
	"bench/main.go":            "package main; func Report() {}; func main() {}",
	"integration/nodes/doc.go": "package nodes",
}

// The check would pass in silence if apidiff's output or the exemptions went wrong.
func TestBreakingChanges(t *testing.T) {
	optIn(t)
	lay := func(t *testing.T, edits ...string) string {
		dir, edit := t.TempDir(), strings.NewReplacer(edits...)
		for file, text := range miniature {
			write(t, filepath.Join(dir, edit.Replace(file)), []byte(edit.Replace(text)))
		}
		return dir
	}
	apidiff, before := buildAPIDiff(t), lay(t)
	for name, c := range map[string]struct {
		edits  []string // pairs of old and new, for paths and text
		broken []string
	}{
		"NameRemoved":         {[]string{"func Open", "func open"}, []string{"Open"}},
		"SignatureChanged":    {[]string{"url string", "url []byte", "*string", "*int"}, []string{"Fill", "Open"}},
		"DriverMethodAdded":   {[]string{"Renew()", "Renew(); Extend()"}, []string{"./driver.Lease.Extend"}},
		"SealedMethodRemoved": {[]string{"Close() error;", ""}, []string{"Session.Close"}},
		"OptionReshaped":      {[]string{"(*core.Claim)", "(*core.Claim) error"}, []string{"LockOption"}},
		"PackageRemoved":      {[]string{"backends/all", "backends/every"}, []string{"package " + module + "/backends/all"}},

		"SealedMethodAdded": {edits: []string{"Close() error", "Close() error; Ping()"}},
		"CoreRewritten":     {edits: []string{"core", "engine", "Claim", "Request", "Sealed", "Own", "session()", "inner()", "Limit", "Size"}},
		"OptionTargetMoved": {edits: []string{"(*core.Claim)", "(*claim); type claim struct{}"}},
		"CommandChanged":    {edits: []string{"Report", "report"}},
		"ProgramsMoved":     {edits: []string{"bench/", "speed/", "integration/nodes", "integration/tree"}},
	} {
		t.Run(name, func(t *testing.T) {
			changes := breakingChanges(t, apidiff, before, lay(t, c.edits...))
			if !slices.EqualFunc(changes, c.broken, func(change, name string) bool { return strings.HasPrefix(change, name+": ") }) {
				t.Errorf("found %q, want changes to %q", changes, c.broken)
			}
		})
	}
}
