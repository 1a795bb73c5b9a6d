package subtree

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	encodings "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/names"
)

// The limits on a file, all of which is held in memory.
const (
	MaxNodes    = 500_000
	MaxFileSize = 256 << 20
	maxLineSize = 8 * coord.MaxDataSize // An escape takes six bytes for one.
)

// Write writes a line of JSON for each node. No control character is among what it writes.
// The file's total includes the nodes that it lacks, so that it does not pass for whole.
func Write(w io.Writer, nodes []Node, lacking int) error {
	buffered := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffered)
	encoder.SetEscapeHTML(false)
	for i, node := range nodes {
		line := struct {
			Path  string  `json:"path"`
			Text  *string `json:"value,omitempty"`
			Bytes []byte  `json:"value_base64,omitempty"`
			tally
		}{Path: node.Path, tally: tally{Counted: true}}
		if i == 0 {
			line.tally = tally{Total: int64(len(nodes) + lacking)}
		}
		if bytes.ContainsFunc(node.Data, isNoText) {
			line.Bytes = node.Data
		} else {
			line.Text = new(string(node.Data))
		}
		if err := encoder.Encode(line); err != nil {
			return err
		}
	}
	return buffered.Flush()
}

func isNoText(r rune) bool {
	return r == utf8.RuneError || !unicode.IsGraphic(r) && !strings.ContainsRune("\t\n\r", r)
}

// Parse reads a whole file of the form that [Write] gives. A mistake in it matches ErrInvalid.
// If lines are missing, the error is a *[CountError], and the nodes are those that are left.
func Parse(r io.Reader) ([]Node, error) { return limits{MaxNodes, MaxFileSize}.parse(r) }

type limits struct {
	nodes int
	bytes int64
}

func (most limits) parse(r io.Reader) ([]Node, error) {
	limited := &io.LimitedReader{R: r, N: most.bytes + 1}
	lines := bufio.NewScanner(transform.NewReader(limited, encodings.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLineSize)
	var nodes []Node
	lineOf := map[string]int{}
	var count CountError
	number := 1
	for ; lines.Scan() && limited.N > 0; number++ {
		// Files that were joined have a byte-order mark in the middle.
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		node, mark, err := parseLine(line)
		switch {
		case err != nil:
			return nil, invalidf("line %d: %w", number, err)
		case lineOf[node.Path] != 0:
			return nil, invalidf("line %d: the path %q is on line %d too", number, node.Path, lineOf[node.Path])
		case len(nodes) == most.nodes:
			return nil, invalidf("line %d: the file is over the limit of %d nodes", number, most.nodes)
		}
		node.Line, lineOf[node.Path] = number, number
		nodes = append(nodes, node)
		count.add(mark)
	}
	switch err := lines.Err(); {
	case limited.N == 0:
		return nil, invalidf("the file is over the limit of %d MiB", most.bytes>>20)
	case errors.Is(err, bufio.ErrTooLong):
		return nil, invalidf("line %d: it is over the limit of %d MiB", number, maxLineSize>>20)
	case err != nil:
		return nil, err
	case len(nodes) == 0:
		return nil, invalidf("the file has no nodes; an export that failed leaves such a file")
	case count.Found != count.Total:
		return nodes, core.Invalid(&count)
	}
	return nodes, nil
}

func invalidf(format string, args ...any) error { return core.Invalid(fmt.Errorf(format, args...)) }

// parseLine quotes no value in its errors, since that may be a secret.
func parseLine(line []byte) (Node, tally, error) {
	fields, mark, err := parseObject(line)
	if err != nil {
		return Node{}, mark, err
	}
	node, err := nodeOf(fields)
	return node, mark, err
}

func nodeOf(fields map[string]string) (node Node, err error) {
	path, hasPath := fields["path"]
	text, hasText := fields["value"]
	encoded, hasEncoded := fields["value_base64"]
	switch {
	case !hasPath:
		return node, errors.New(`"path" is missing`)
	case hasText == hasEncoded:
		return node, errors.New(`want exactly one of "value" and "value_base64"`)
	case strings.ContainsRune(text, utf8.RuneError): // The decoder puts it for whatever is not Unicode.
		return node, errors.New(`"value" is not valid UTF-8, or has U+FFFD; save the file as UTF-8, or use "value_base64"`)
	case hasText:
		node.Data = []byte(text)
	default:
		if node.Data, err = base64.StdEncoding.DecodeString(encoded); err != nil {
			return node, fmt.Errorf(`"value_base64": %w`, err)
		}
	}
	if len(node.Data) > coord.MaxDataSize {
		return node, fmt.Errorf("the value has %d bytes, the limit is %d", len(node.Data), coord.MaxDataSize)
	}
	node.Path, err = cleanRelative(path)
	return node, err
}

// parseObject returns a line's text fields and its tally. It is stricter than Unmarshal,
// which would take the last of two fields of one name, and null for any.
func parseObject(line []byte) (fields map[string]string, mark tally, _ error) {
	const want = `want one JSON object on each line, such as {"path":"a/b","value":"42"}`
	if line[0] != '{' {
		return nil, mark, errors.New(want)
	}
	if err := json.Unmarshal(line, &struct{}{}); err != nil {
		if errors.Is(json.NewDecoder(bytes.NewReader(line)).Decode(&struct{}{}), io.ErrUnexpectedEOF) {
			return nil, mark, fmt.Errorf("the line is cut short; %s", want)
		}
		return nil, mark, fmt.Errorf("%w; %s", err, want)
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	_, _ = decoder.Token() // The line is a valid object, so its tokens come in this order.
	fields, seen := map[string]string{}, map[string]bool{}
	for decoder.More() {
		key, _ := decoder.Token()
		name := strings.ToLower(fmt.Sprint(key))
		if seen[name] {
			return nil, mark, fmt.Errorf("%q is given twice", name)
		}
		seen[name] = true
		switch name {
		case "path", "value", "value_base64":
			var text *string
			if decoder.Decode(&text) != nil || text == nil {
				return nil, mark, fmt.Errorf("%q is not a string; put it in double quotes", name)
			}
			fields[name] = *text
		case "total":
			var total int32 // So that no file's totals overflow when they are added up.
			if decoder.Decode(&total) != nil || total < 1 {
				return nil, mark, errors.New(`"total" is not a number of nodes, such as 42`)
			}
			mark.Total = int64(total)
		case "counted":
			if decoder.Decode(&mark.Counted) != nil || !mark.Counted {
				return nil, mark, errors.New(`"counted" is not true; leave it out of a line that you add`)
			}
		default:
			return nil, mark, fmt.Errorf(`unknown field %.40q; want "path", and "value" or "value_base64"`, name)
		}
	}
	return fields, mark, nil
}

func cleanRelative(path string) (string, error) {
	switch {
	case path == Top || path == Top+"/":
		return Top, nil
	case path == "":
		return "", fmt.Errorf("the path is empty; the top node is %q", Top)
	case strings.HasPrefix(path, "/"):
		return "", fmt.Errorf("the path %.80q starts with a slash; it must be relative, such as \"a/b\", or %q for the top node", path, Top)
	}
	clean, err := names.Clean("/" + strings.TrimPrefix(path, Top+"/"))
	if err == nil && clean == "/" {
		err = fmt.Errorf("the path %q has an empty segment", path)
	}
	return strings.TrimPrefix(clean, "/"), err
}
