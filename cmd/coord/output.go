package main

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/mattn/go-isatty"
)

func isTerminal(f *os.File) bool {
	return isatty.IsTerminal(f.Fd()) || isatty.IsCygwinTerminal(f.Fd())
}

// escape writes whatever a terminal would not show as it stands in a Go string,
// except for the characters in keep.
func escape(text, keep string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		text = text[size:]
		if !strings.ContainsRune(keep, r) && (!unicode.IsGraphic(r) || !utf8.ValidString(char)) {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		out.WriteString(char)
	}
	return out.String()
}

// printJSON prints a value on one line. It escapes the control characters that
// JSON allows raw, too.
func printJSON[T any](value T) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var line []byte
	for _, r := range string(encoded) {
		if unicode.IsGraphic(r) {
			line = utf8.AppendRune(line, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	_, err = os.Stdout.Write(append(line, '\n'))
	return err
}

// urlWithSecret matches a URL that has credentials or parameters. A message
// about a mistyped command line may quote one.
var urlWithSecret = regexp.MustCompile(`://.*[@?][^\s"]*`)

// keywordWithSecret is the same for PostgreSQL's keywords. It takes the rest of the quotation.
var keywordWithSecret = regexp.MustCompile(`(?i)(password *=)(?:\\.|[^"\\])*`)

func warn(err error) {
	text := urlWithSecret.ReplaceAllString(err.Error(), "://...")
	text = keywordWithSecret.ReplaceAllString(text, "$1...")
	// The library's errors name it too, in the middle of the text.
	notef("%s", strings.ReplaceAll(text, "coord: ", ""))
}

// notef tells the user something, on standard error.
func notef(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "coord:", escape(strings.TrimSpace(fmt.Sprintf(format, args...)), "\n\t"))
}

// count gives a number with its noun.
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
