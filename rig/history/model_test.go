package history

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// held is a grant that was asked for at the first time, returned at the second
// and last seen at the third. Its contender has a session of its own.
func held(client int, token uint64, asked, got, seen time.Duration) grant {
	return grant{contender: client, client: client, token: token, lock: span{asked, got}, end: span{seen, seen + 100}}
}

func (g grant) wrote(version int64, from, to time.Duration) grant {
	g.version, g.write = version, span{from, to}
	return g
}

func expiry(client int, from, to time.Duration) []strike {
	return []strike{{span{from, to}, "expiry", client, true}}
}

func TestModel(t *testing.T) {
	overlapping := []grant{held(0, 1, 0, 1, 9), held(1, 2, 2, 6, 7)}
	for _, c := range []struct {
		name    string
		legal   bool
		grants  []grant
		strikes []strike
	}{
		{"turns", true, []grant{held(0, 1, 0, 1, 4).wrote(1, 2, 3), held(1, 5, 0, 5, 8).wrote(3, 6, 7)}, nil},
		{"overlap", false, overlapping, nil},
		{"token falls", false, []grant{held(0, 2, 0, 1, 2), held(1, 1, 0, 3, 4)}, nil},
		{"token repeats", false, []grant{held(0, 1, 0, 1, 2), held(1, 1, 0, 3, 4)}, nil},
		{"token is zero", false, []grant{held(0, 0, 0, 1, 2)}, nil},
		{"version falls", false, []grant{held(0, 1, 0, 1, 4).wrote(2, 2, 3), held(1, 2, 0, 5, 8).wrote(1, 6, 7)}, nil},
		{"told late of an expiry", true, overlapping, expiry(0, 3, 10)},
		{"overlap before an expiry", false, overlapping, expiry(0, 8, 10)},
		{"overlap after an expiry", false, []grant{held(0, 1, 3, 4, 9), held(1, 2, 5, 6, 7)}, expiry(0, 1, 2)},
		{"overlap at another's expiry", false, overlapping, expiry(1, 3, 10)},
		{"overlap in a cut", false, overlapping, []strike{{span{3, 10}, "long cut", 0, false}}},
		{"stale write", false, []grant{held(0, 1, 0, 1, 9).wrote(1, 7, 8), held(1, 2, 2, 6, 7)}, expiry(0, 3, 10)},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			err := check(c.grants, c.strikes, dir)
			if (err == nil) != c.legal {
				t.Fatalf("legal is %t, and the error is %v", c.legal, err)
			}
			if err != nil {
				requirePicture(t, dir, err)
			}
		})
	}
}

func requirePicture(t *testing.T, dir string, err error) {
	t.Helper()
	pictures, _ := filepath.Glob(filepath.Join(dir, "*.html"))
	if len(pictures) != 1 || !strings.Contains(err.Error(), pictures[0]) {
		t.Fatalf("the pictures are %q, and the error is %v", pictures, err)
	}
	if page, err := os.ReadFile(pictures[0]); err != nil || !strings.Contains(string(page), "acquires") {
		t.Errorf("the picture shows no operation: %v", err)
	}
}

func TestAnOverlapIsFoundAtTheEdgesOfAWindow(t *testing.T) {
	const length = 2*window - overlap + 1
	history := func() (grants []grant) {
		for i := range length {
			at := time.Duration(10 * i)
			grants = append(grants, held(i%4, uint64(i+1), at, at+1, at+2))
		}
		return grants
	}
	if err := check(history(), nil, t.TempDir()); err != nil {
		t.Fatal(err)
	}
	for _, late := range []int{0, window - overlap - 1, window - 1, length - 2} {
		grants := history()
		grants[late].end.from += 10
		if check(grants, nil, t.TempDir()) == nil {
			t.Errorf("hold %d outlasts the next one's grant unnoticed", late)
		}
	}
}
