package address

import (
	"errors"
	"regexp"
	"strings"

	"github.com/coord/coord/internal/shipped"
)

var (
	joint = regexp.MustCompile(`(?i)\s+to`)
	// inPassword matches a URL up to a place in its password.
	inPassword = regexp.MustCompile(`://[^/@]*:[^/@]*$`)
	// halfJoint is what is left of one when TO is a variable that was unset or not expanded, or lacks its scheme.
	// Taken as the end of a namespace, it would select other locks.
	halfJoint = regexp.MustCompile(`(?i)\s+to(?:\s*$|\s+(?:\$|(?:` + strings.Join(shipped.Schemes(), "|") + `):|[\w.-]+:\d{4,5}\b))|^\s*to\s+\w+://`)
	// otherJoint finds two URLs with something else between them.
	otherJoint = regexp.MustCompile(`(?i)://.*(?:->|=>|→|\s(?:to|into)\s+["'])\s*\w+://`)
)

// Split returns the two URLs of "FROM to TO", or else the one that it was given. Its errors
// quote nothing.
func Split(raw string) ([]string, error) {
	var urls []string
	rest := raw
	for range 2 {
		if from, to, found := cutSide(rest); found {
			urls, rest = append(urls, from), to
		}
	}
	urls = append(urls, rest)
	if len(urls) > 2 {
		return nil, errors.New(`URL has more than two sides; a move is "FROM to TO"`)
	}
	for _, url := range urls {
		// A password may hold anything.
		if keywords, after := cutKeywords(url); keywords != nil {
			url = after
		}
		if url = url[strings.LastIndexByte(url, '@')+1:]; halfJoint.MatchString(url) || otherJoint.MatchString(url) {
			return nil, errors.New(`URL looks like a move, which is two whole URLs with " to " between them; where a space is text, write it as %20`)
		}
	}
	return urls, nil
}

// cutSide cuts an address at its first joint. A "to" in the value of a keyword is none.
func cutSide(raw string) (from, to string, found bool) {
	keywords, rest := cutKeywords(raw)
	start := len(raw) - len(rest)
	for _, at := range joint.FindAllStringIndex(rest, -1) {
		from, to = raw[:start+at[0]], strings.TrimLeft(rest[at[1]:], " \t\r\n\f")
		if keywords != nil && at[0] > 0 || strings.TrimSpace(from) == "" {
			break
		}
		if to == rest[at[1]:] {
			continue // It is only the start of a word.
		}
		beforeSlash, _, _ := strings.Cut(to, "/")
		if validScheme.MatchString(to) || IsKeywords(to) && (keywords != nil || !inPassword.MatchString(from) || !strings.Contains(beforeSlash, "@")) {
			return from, to, true
		}
	}
	return "", "", false
}
