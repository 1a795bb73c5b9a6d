package address

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// This file refuses a URL that has the usual form only by accident. To take zk://a/app,b/app as it
// is written would select other locks. An error quotes one mark at most, so it shows no secret.

const (
	// maxSearched bounds the search for slips, whose cost grows faster than the text.
	maxSearched = 32 << 10
	// knownParams are the parameters whose values never hold a host or another parameter. Any other's value may.
	knownParams = `session_timeout|connect_timeout|password_file|tls|tls_[a-z_]+|token|token_file|acl|native_locks|agent_session`
	// gapMarks are what people put between hosts.
	gapMarks    = `,;|，\s\v\x{85}\pZ`
	hostAndPort = `(\[[0-9A-Fa-f:.]+\]|[\pL\pN_.-]+)(?::([0-9]+))?`
)

var (
	gap          = regexp.MustCompile(`[` + gapMarks + `]+`)
	leadingHost  = regexp.MustCompile(`^(` + hostAndPort + `)(?:$|[/?` + gapMarks + `])`)
	endOfAddress = regexp.MustCompile(`^/?(?:$|[?` + gapMarks + `])`)
	endOfList    = regexp.MustCompile(`^/?(?:$|\?)`)
	leadingHosts = regexp.MustCompile(`^` + hostAndPort + `(?: *, *` + hostAndPort + `){1,8}`)
	// family finds what a cluster's names have in common: ".com" in a.example.com, and "zk" in zk2 or zk-b.
	family = regexp.MustCompile(`(\.[^.]*\pL[^.]*)$|^([^.]*?\pL)(?:[-_]?[0-9]+[a-z]?|-[a-z])$`)

	knownParam = regexp.MustCompile(`(?i)^\s*(?:` + knownParams + `)=`)
	strayParam = regexp.MustCompile(`(?i)[&?;,\s]+(?:` + knownParams + `|password)=|&\w+=`)
	// wholeParam matches a parameter whose value cannot go on with a slash or a comma.
	wholeParam = regexp.MustCompile(`(?i)^\s*(?:(?:session_timeout|connect_timeout|tls|tls_server_name|native_locks|agent_session)=[\w.-]+|` +
		`acl=(?:private|readable|open)|token=[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})`)

	openers = map[rune]rune{'”': '“', '’': '‘', '>': '<', ')': '(', ']': '['}
)

// slipAt returns the error for a slip that shows in the first character of text.
func slipAt(text, slip string) error {
	_, size := utf8.DecodeRuneInString(text)
	escapes := "%" + strings.ReplaceAll(fmt.Sprintf("% X", text[:size]), " ", "%")
	return fmt.Errorf("URL %s (where %q is part of a namespace or a value, write it as %s)", slip, text[:size], escapes)
}

// checkOneUser refuses me:pw@a,me:pw@b, in which the first host would be part of the password.
func checkOneUser(authority string) error {
	first := authority[:strings.IndexAny(authority+",", ",; ")]
	user := first[:strings.LastIndexByte(first, '@')+1]
	repeatsAfter := func(mark string) bool { return strings.Contains(authority, mark+user) }
	if user != "" && slices.ContainsFunc([]string{",", ";", " "}, repeatsAfter) {
		return errors.New("URL has its user more than once; give one user, before all hosts")
	}
	return nil
}

// checkTail looks for a slip in the namespace and the parameters, which still have their escapes.
func checkTail(hosts []string, tail string) error {
	if len(tail) > maxSearched {
		return nil
	}
	for _, at := range gap.FindAllStringIndex(tail, -1) {
		if len(hosts) > 0 && startsWithHost(tail[at[1]:], tail[:at[0]], hosts[len(hosts)-1]) {
			return slipAt(tail[at[0]:], "has a host after its namespace or parameters; these come once, after the last host")
		}
	}
	namespace, query, hasQuery := strings.Cut(tail, "?")
	if stray := strayParam.FindString(namespace); stray != "" {
		return slipAt(stray, "has a parameter with no '?' before it")
	}
	if last, _ := utf8.DecodeLastRuneInString(namespace); !hasQuery && isLeftOver(last, namespace) {
		return slipAt(string(last), "ends in punctuation")
	}
	for param := range strings.SplitSeq(query, "&") {
		param = strings.TrimSpace(param)
		if stray := strayParam.FindString(param); stray != "" && knownParam.MatchString(param) {
			return slipAt(stray, "has two parameters with no '&' between them")
		}
		if whole := wholeParam.FindString(param); whole != "" && strings.HasPrefix(param[len(whole):], "/") {
			return slipAt("/", "has its namespace after a parameter")
		}
	}
	return nil
}

// isLeftOver reports whether a namespace's last character belongs to the list or the quotation that the URL was cut from.
func isLeftOver(last rune, namespace string) bool {
	if opener, closes := openers[last]; closes {
		return !strings.ContainsRune(namespace, opener)
	}
	return gap.MatchString(string(last)) || strings.ContainsRune("\"'`\\", last) && strings.Count(namespace, string(last)) == 1
}

// startsWithHost tells whether the text after a gap is another host, or more of the namespace or
// the value before the gap. It wants evidence, since "/a,b" is a namespace.
func startsWithHost(text, before, lastHost string) bool {
	namespace, query, hasQuery := strings.Cut(before, "?")
	param := query[strings.LastIndexByte(query, '&')+1:]
	if hasQuery && !knownParam.MatchString(param) {
		return false
	}
	if list := leadingHosts.FindString(text); validScheme.MatchString(text) || list != "" && repeats(text[len(list):], namespace, endOfList) {
		return true
	}
	found := leadingHost.FindStringSubmatch(text)
	if found == nil {
		return false
	}
	name, port, after := found[2], found[3], text[len(found[1]):]
	switch {
	case looksLikeHost(name, port, lastHost) || repeats(after, namespace, endOfAddress):
		return true
	case hasQuery:
		return wholeParam.FindString(param) == param
	}
	return strings.HasSuffix(namespace, "/")
}

// repeats reports whether text starts with a namespace other than the root, and then an end.
func repeats(text, namespace string, end *regexp.Regexp) bool {
	namespace = strings.TrimSuffix(namespace, "/")
	after, found := strings.CutPrefix(text, namespace)
	return found && namespace != "" && end.MatchString(after)
}

// looksLikeHost reports whether a name is an IP address, has a port, or is of a known host's family.
func looksLikeHost(name, port, known string) bool {
	if _, err := netip.ParseAddr(strings.Trim(name, "[]")); err == nil || name == "localhost" {
		return true
	}
	if !strings.ContainsFunc(name, unicode.IsLetter) {
		return false // It is a time, or a version.
	}
	if n, err := strconv.ParseUint(port, 10, 16); err == nil && n >= 80 {
		return true
	}
	known, _, _ = strings.Cut(known, ":")
	a, b := family.FindStringSubmatch(strings.ToLower(name)), family.FindStringSubmatch(strings.ToLower(known))
	return a != nil && b != nil && slices.Equal(a[1:], b[1:])
}
