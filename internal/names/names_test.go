package names_test

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/coord/coord/internal/names"
)

var (
	longest = "/" + strings.Repeat("x", names.MaxLen-1)
	deepest = strings.Repeat("/x", names.MaxDepth)

	legal = []string{
		"/", "/a", "/a b/c", "/100%/a?b#c@d", "/ключ/名前", "/...", "/_coordinator", "/lock-0000000001", longest, deepest,
	}

	// illegal has each path with what its error must say.
	illegal = map[string]string{
		"":             "slash",
		"a/b":          "slash",
		" /a":          "white space",
		"/a\n":         "white space",
		"/a /b":        `segment "a "`,
		"//":           "empty segment",
		"/a//":         "empty segment",
		"/a/./b":       `"."`,
		"/a/..":        `".."`,
		"/a/_coord/b":  `"_coord"`,
		"/a\xffb":      "UTF-8",
		"/a\x00b":      "U+0000",
		"/a\tb":        "U+0009",
		"/a\u00a0b":    "U+00A0",
		"/a\u202eb":    "U+202E",
		"/a\ue000":     "U+E000",
		"/a\ufffd":     "U+FFFD",
		"/😀":           "U+1F600",
		longest + "x":  "1025 bytes, the limit is 1024",
		deepest + "/x": "33 segments, the limit is 32",

		"/_c_367cd829-fc40-415d-8969-d1c9c2733422-latch-0000000000": "lock entry",
		"/_c_367cd829fc40415d8969d1c9c2733422-lock--2147483648":     "lock entry",
	}
)

func TestClean(t *testing.T) {
	for _, p := range legal {
		if got, err := names.Clean(p); got != p || err != nil {
			t.Errorf("Clean(%q) = %q, %v", p, got, err)
		}
	}
	for _, p := range []string{"/a", deepest} {
		if got, err := names.Clean(p + "/"); got != p || err != nil {
			t.Errorf("Clean(%q) = %q, %v", p+"/", got, err)
		}
	}
	for p, want := range illegal {
		if _, err := names.Clean(p); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("Clean(%q) gives %v, want an error that says %s", p, err, want)
		}
	}
}

// zooKeeperRefuses is the rule of ZooKeeper's server, which sees UTF-16.
func zooKeeperRefuses(r rune) bool {
	return r <= 0x1f || r >= 0x7f && r <= 0x9f || r >= 0xd800 && r <= 0xf8ff || r >= 0xfff0
}

func FuzzClean(f *testing.F) {
	for _, p := range legal {
		f.Add(p)
	}
	for p := range illegal {
		f.Add(p)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		p, err := names.Clean(raw)
		if err != nil {
			if text := err.Error(); len(text) > 10*names.MaxLen || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
				t.Fatalf("the error is not fit for a log: %q", text)
			}
			return
		}
		if p != path.Clean(raw) || p != raw && p+"/" != raw || !path.IsAbs(p) {
			t.Fatalf("%q became %q", raw, p)
		}
		if strings.ContainsFunc(p, zooKeeperRefuses) || slices.Contains(strings.Split(p, "/"), names.Reserved) {
			t.Fatalf("%q cannot be stored everywhere", p)
		}
		// Every ancestor is legal too, so parents can be created.
		for p != "/" {
			parent, name := names.Split(p)
			if again, err := names.Clean(p); again != p || err != nil || parent != path.Dir(p) || names.Dir(parent)+name != p {
				t.Fatalf("%q cleans to %q, %v, and splits into %q and %q", p, again, err, parent, name)
			}
			p = parent
		}
	})
}
