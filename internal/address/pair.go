package address

import (
	"errors"
	"regexp"
	"strings"
)

var (
	joint = regexp.MustCompile(`(?i)\s+to\s+([a-z][a-z0-9+.-]*://)`)
	// halfJoint is what is left of one when TO is a variable that was unset or not expanded, or lacks its scheme.
	// Taken as the end of a namespace, it would select other locks.
	halfJoint = regexp.MustCompile(`(?i)\s+to(?:\s*$|\s+(?:\$|(?:zk|zookeeper|etcd|consul|postgres(?:ql)?|kubernetes|mem):|[\w.-]+:\d{4,5}\b))|^\s*to\s+\w+://`)
	// otherJoint finds two URLs with something else between them.
	otherJoint = regexp.MustCompile(`(?i)://.*(?:->|=>|→|\s(?:to|into)\s+["'])\s*\w+://`)
)

// Split returns the two URLs of "FROM to TO", or else the one that it was given. Its errors
// quote nothing.
func Split(raw string) ([]string, error) {
	var urls []string
	rest := raw
	for range 2 {
		if at := joint.FindStringSubmatchIndex(rest); at != nil && strings.TrimSpace(rest[:at[0]]) != "" {
			urls, rest = append(urls, rest[:at[0]]), rest[at[2]:]
		}
	}
	urls = append(urls, rest)
	if len(urls) > 2 {
		return nil, errors.New(`URL has more than two sides; a move is "FROM to TO"`)
	}
	for _, url := range urls {
		// A password may hold anything.
		if url = url[strings.LastIndexByte(url, '@')+1:]; halfJoint.MatchString(url) || otherJoint.MatchString(url) {
			return nil, errors.New(`URL looks like a move, which is two whole URLs with " to " between them; where a space is text, write it as %20`)
		}
	}
	return urls, nil
}
