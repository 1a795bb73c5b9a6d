package address

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/coord/coord/internal/shipped"
)

// This file reads an address that is a list of keywords: host=db port=5432 dbname='my shop'.

var (
	keywordPair = regexp.MustCompile(`(?s)^[\s\v]*([^\s\v=]+)[\s\v]*=([\s\v]*)(?:'((?:\\.|[^'\\])*)'|((?:\\.?|[^\s\v\\])*))`)
	backslashed = regexp.MustCompile(`(?s)\\(.?)`)
	// usualKeyword tells an address from other text with an '=', which may be a secret.
	usualKeyword = regexp.MustCompile(`(?i)^(?:host|hostaddr|port|dbname|database|user|password|passfile|service|ssl[a-z]+|options|application_name|connect_timeout|target_session_attrs)$`)
	// otherNotation matches what only looks like keywords.
	otherNotation = regexp.MustCompile(`(?i)^\s*(?:` + strings.Join([]string{
		`[` + quotes + `]`,
		`(?:host|server|port)\s*=\s*[^\s';]*;`, // a list with semicolons
		`\w+\s*=\s*[^\s';]*;(?:.*;)?\s*(?:host|server|database|username|user id|password)\s*=`,
		`(?:\w*(?:url|uri|dsn)|host)\s*=\s*["']?(?:[\w+:]+://|(?:host|port|dbname|user|password|service)=)`, // an address after a name
		`(?:dbname|database)\s*=\s*["']?[\w+:]{4,}://`,
	}, "|") + `)`)
)

// A keyword is one name=value, without its quotes and backslashes.
type keyword struct {
	name, value string
	apart       bool // space, and no quote, comes between the '=' and the value
}

// cutKeywords takes the keywords off the start of an address. It finds none in any other notation.
func cutKeywords(raw string) (keywords []keyword, rest string) {
	if validScheme.MatchString(strings.TrimSpace(raw)) || otherNotation.MatchString(raw) {
		return nil, raw
	}
	usual := false
	for rest = raw; ; {
		pair := keywordPair.FindStringSubmatch(rest)
		if pair == nil || strings.HasPrefix(pair[4], "'") { // A quote may lack its end.
			if usual || pair != nil && usualKeyword.MatchString(pair[1]) {
				return append([]keyword{}, keywords...), rest
			}
			return nil, raw
		}
		usual = usual || usualKeyword.MatchString(pair[1])
		keywords = append(keywords, keyword{pair[1], backslashed.ReplaceAllString(pair[3]+pair[4], "$1"), pair[2] != "" && pair[4] != ""})
		rest = rest[len(pair[0]):]
	}
}

// IsKeywords reports whether an address is a list of keywords, and no URL.
func IsKeywords(raw string) bool {
	keywords, _ := cutKeywords(raw)
	return keywords != nil
}

// keywordsAsURL returns the URL that means the same as a list of keywords.
func keywordsAsURL(raw string) (string, error) {
	keywords, rest := cutKeywords(raw)
	if strings.TrimSpace(rest) != "" {
		return "", errors.New(`address has text that is not name=value; put a value with spaces in single quotes, and write a quote in it as \'`)
	}
	var params []string
	for _, k := range keywords {
		// With an empty password, "password= dbname=shop" would be one keyword, and select another database.
		if next, _, found := strings.Cut(k.value, "="); k.apart && found && usualKeyword.MatchString(next) {
			return "", fmt.Errorf("the keyword before %q has no value; leave it out, or write '' for an empty value", next)
		}
		if k.name != "user" || k.value != "" { // An empty user counts as none.
			params = append(params, escape(k.name)+"="+escape(k.value))
		}
	}
	return shipped.KeywordScheme + ":///?" + strings.Join(params, "&"), nil
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
