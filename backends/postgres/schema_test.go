package postgres

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// fingerprints has a line for each revision's SQL. Add one; never change one that was released.
var fingerprints = map[int]string{
	2: "a2066ca5840c4c17",
	3: "0816781cb3e03095",
	4: "71c10144804d1709",
}

// A database that has this revision is never given the SQL again, so a change would not reach it.
func TestTheRevisionRisesWithTheSQL(t *testing.T) {
	bare := regexp.MustCompile(`--.*`).ReplaceAllString(installSQL(true), "")
	got := fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(strings.Fields(bare), " "))))
	switch want, known := fingerprints[revision]; {
	case !known:
		t.Errorf("add the fingerprint %q for revision %d", got, revision)
	case got != want:
		t.Errorf("the SQL has changed to %q: raise the revision in schema.go to %d", got, revision+1)
	}
}

func TestEverySQLFileIsInstalled(t *testing.T) {
	files, err := sqlFiles.ReadDir(".")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		if name := strings.TrimSuffix(file.Name(), ".sql"); name != "install" && !strings.Contains(installSQL(true), sqlFile(name)) {
			t.Errorf("installSQL leaves %s out", file.Name())
		}
	}
}
