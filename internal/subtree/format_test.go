package subtree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	encodings "golang.org/x/text/encoding/unicode"

	"github.com/coord/coord"
)

const sample = `{"path":".","value":"","total":3}
{"path":"blob","value_base64":"/wAK","counted":true}
{"path":"config/é","value":"<a> & \"b\"\n","counted":true}
`

// uncounted returns an export as a person would write it.
func uncounted(file string) string {
	return regexp.MustCompile(`,"(total":\d+|counted":true)}\n`).ReplaceAllString(file, "}\n")
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func parse(tb testing.TB, file string) []Node {
	tb.Helper()
	nodes, err := Parse(strings.NewReader(file))
	check(tb, err)
	return nodes
}

func format(tb testing.TB, nodes []Node) string {
	tb.Helper()
	var file strings.Builder
	check(tb, Write(&file, nodes, 0))
	return file.String()
}

func TestFormatIsFixed(t *testing.T) {
	nodes := []Node{{Path: Top}, {Path: "blob", Data: []byte("\xff\x00\n")}, {Path: "config/é", Data: []byte("<a> & \"b\"\n")}}
	if got := format(t, nodes); got != sample {
		t.Errorf("wrote\n%swant\n%s", got, sample)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16, err := encodings.UTF16(encodings.LittleEndian, encodings.UseBOM).NewEncoder().String(sample)
	check(t, err)
	for name, file := range map[string]string{
		"CRLF":              strings.ReplaceAll(sample, "\n", "\r\n"),
		"blank lines":       "\n" + strings.ReplaceAll(sample, "\n", "\n \t\n"),
		"byte-order marks":  "\ufeff" + strings.Replace(sample, "\n", "\n\ufeff", 1),
		"uncounted":         uncounted(sample),
		"PowerShell":        utf16,
		"no last line feed": strings.TrimSpace(sample),
		"typed":             strings.NewReplacer(`"path":`, ` "Path" : `, `"blob"`, `"./blob/"`, "é", `\u00e9`).Replace(sample),
	} {
		if got := format(t, parse(t, file)); got != sample {
			t.Errorf("%s: read\n%s", name, got)
		}
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	for line, want := range map[string]string{
		`{"path":"a","value":"hunter2`:                                            "cut short",
		`{"path":"a","value":"","total":"hunter2"}`:                               "not a number of nodes",
		`{"path":"a","value":"","total":0}`:                                       "not a number of nodes",
		`{"path":"a","value":"","total":9223372036854775807}`:                     "not a number of nodes",
		`{"path":"a","value":"","counted":null}`:                                  "is not true",
		`[{"path":"a","value":""}]`:                                               "one JSON object on each line",
		`{"path":"a","value":""} {"path":"b","value":""}`:                         "one JSON object on each line",
		`{"value":"hunter2"}`:                                                     `"path" is missing`,
		`{"path":"a"}`:                                                            "exactly one of",
		`{"path":"a","value":"","value_base64":""}`:                               "exactly one of",
		`{"path":"a","vaule":"hunter2"}`:                                          `unknown field "vaule"`,
		`{"path":"a","value":"hunter2","value":""}`:                               "given twice",
		`{"path":"a","value":42}`:                                                 "not a string",
		`{"path":"a","value":null}`:                                               "not a string",
		`{"path":"a","value":{"path":1e999}}`:                                     "not a string",
		`{"path":"a","value_base64":"hunter2!"}`:                                  "illegal base64",
		`{"path":"a","value":"\ud800"}`:                                           "not valid UTF-8",
		`{"path":"a","value":"caf` + "\xe9" + `"}`:                                "not valid UTF-8",
		`{"path":"/a","value":""}`:                                                "must be relative",
		`{"path":"","value":""}`:                                                  "is empty",
		`{"path":"../a","value":""}`:                                              "relative segment",
		`{"path":"_coord/a","value":""}`:                                          "reserved",
		`{"path":"blob/","value":""}`:                                             "on line 2 too",
		strings.Repeat("x", maxLineSize+1):                                        "over the limit of 2 MiB",
		`{"path":"a","value":"` + strings.Repeat("x", coord.MaxDataSize+1) + `"}`: "the limit is 262144",
	} {
		nodes, err := Parse(strings.NewReader(sample + "\n" + line + "\n"))
		said := fmt.Sprint(err)
		if nodes != nil || !errors.Is(err, coord.ErrInvalid) || !strings.Contains(said, "line 5: ") || !strings.Contains(said, want) || strings.Contains(said, "hunter2") {
			t.Errorf("%.60s: got %v, want line 5 and %q", line, err, want)
		}
	}
}

// An endless is a file whose lines never end.
type endless struct {
	line    func(number int) string
	number  int
	pending strings.Reader
}

func (e *endless) Read(p []byte) (int, error) {
	if e.pending.Len() == 0 {
		e.number++
		e.pending.Reset(e.line(e.number))
	}
	return e.pending.Read(p)
}

func TestLimitsEndAnEndlessFile(t *testing.T) {
	blank := strings.Repeat(" ", 1023) + "\n"
	small := limits{nodes: 100, bytes: 1 << 20}
	for want, file := range map[string]io.Reader{
		"line 101: the file is over the limit of 100 nodes": &endless{line: func(n int) string { return fmt.Sprintf(`{"path":"%d","value":""}`+"\n", n) }},
		"the file is over the limit of 1 MiB":               &endless{line: func(int) string { return blank }},
		"the file has no nodes":                             strings.NewReader("\ufeff\r\n"),
	} {
		if _, err := small.parse(file); !errors.Is(err, coord.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// FuzzParse checks that whatever is read can be written and read again, and that any
// bytes survive as a value, in a file that is harmless on a terminal. No part of what is
// written may pass for the whole.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{sample, "\xff\xfe{\x00", `{"path":"./a/","value":"\ud800"}`, "\ufffd\u202e\x1b", `{"path":".//","value":""}`, uncounted(sample), `{"path":"a","value":"","total":1,"counted":true}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		sets := [][]Node{{{Path: "a", Data: input[:min(len(input), coord.MaxDataSize)]}}}
		if nodes, err := Parse(bytes.NewReader(input)); err == nil {
			sets = append(sets, nodes)
		} else if !errors.Is(err, coord.ErrInvalid) {
			t.Fatal(err)
		}
		for _, nodes := range sets {
			file := format(t, nodes)
			if !utf8.ValidString(file) || strings.ContainsFunc(file, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
				t.Errorf("%q is not plain text", file)
			}
			if !slices.EqualFunc(nodes, parse(t, file), func(a, b Node) bool { return a.Path == b.Path && bytes.Equal(a.Data, b.Data) }) {
				t.Errorf("%q does not read as %v", file, nodes)
			}
			cut := len(input) % (len(file) - 1)
			for _, part := range []string{file[:cut], file[cut+1:]} {
				if _, err := Parse(strings.NewReader(part)); !errors.Is(err, coord.ErrInvalid) {
					t.Errorf("%q, a part of %q, gave %v", part, file, err)
				}
			}
		}
	})
}
