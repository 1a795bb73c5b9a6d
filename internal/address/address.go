// Package address parses session URLs. Package net/url refuses ordinary host
// lists, and puts the whole URL, password and all, into its errors.
package address

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/shipped"
)

// URL is a parsed session URL.
type URL struct {
	Scheme         string // in lower case
	User, Password string
	Hosts          []string
	Namespace      string            // empty, or a clean path
	Scope          string            // the start of Namespace that names a database or the like, if any does
	Params         map[string]string // by lower-case name
}

var (
	validScheme = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*://`)
	nameSyntax  = regexp.MustCompile(`^[\pL_][\pL\pN_.$-]*$`)
	digits      = regexp.MustCompile(`^[0-9]+$`)
	hostSyntax  = regexp.MustCompile(`^(\[[^\]]+\]|[\pL\pN_.-]+)(?::(.*))?$`)
	escaped     = regexp.MustCompile(`%[0-9A-F]{2}|~`)
	quotation   = regexp.MustCompile(`"(?:\\.|[^"\\])*"`)
)

// maxBareName is the length above which a parameter with no value is more like a secret.
const maxBareName = 32

// Scheme returns the scheme of an address in lower case. It is empty if the address has none.
func Scheme(raw string) string {
	if IsKeywords(raw) {
		return shipped.KeywordScheme
	}
	return strings.ToLower(strings.TrimSuffix(validScheme.FindString(strings.TrimSpace(raw)), "://"))
}

// Parse parses scheme://[user:password@]host[,host...][/namespace][?params], or a list of keywords.
// It refuses a URL that fits that form only by accident, as zk://a/app,b/app does.
// Its errors quote nothing that could be part of a secret.
func Parse(raw string) (_ URL, err error) {
	if IsKeywords(raw) {
		raw, err = keywordsAsURL(raw)
	} else {
		err = checkNotation(strings.TrimSpace(raw))
	}
	if err != nil {
		return URL{}, err
	}
	d, _ := driver.Lookup(Scheme(raw))
	var form driver.URLForm
	if former, ok := d.(driver.URLFormer); ok {
		form = former.URLForm()
	}
	rewriter, rewritten := d.(driver.URLRewriter)
	if rewritten {
		if raw, err = rewriter.RewriteURL(raw); err != nil {
			return URL{}, err
		}
	}
	u, err := parse(strings.TrimSpace(raw), form.OptionalHosts, rewritten)
	if err != nil {
		return URL{}, err
	}
	return u.inForm(form)
}

// parse reads a URL of the usual form. One that its driver has rewritten may have escapes in its hosts, and empty values.
func parse(raw string, optionalHosts, rewritten bool) (URL, error) {
	scheme, rest, _ := strings.Cut(raw, "://")
	if strings.Contains(rest, "#") {
		return URL{}, errors.New("URL contains '#'; write it as %23")
	}
	end := strings.IndexAny(rest+"/", "/?")
	authority, tail := rest[:end], rest[end:]
	if strings.Contains(tail, "@") {
		// What looks like hosts and a namespace may be the pieces of a password.
		return URL{}, errors.New("URL has '@' after '/' or '?'; give one user, before all hosts, and write these as %40, %2F and %3F where they are text")
	}
	if strings.HasSuffix(authority, ":") && strings.HasPrefix(tail, "//") {
		return URL{}, errors.New("URL has a second scheme before a host; give the hosts alone, and add tls=true if they have https")
	}
	err := checkOneUser(authority)
	if err != nil {
		return URL{}, err
	}

	u := URL{Scheme: strings.ToLower(scheme)}
	if at := strings.LastIndexByte(authority, '@'); at >= 0 {
		if u.User, u.Password, err = parseUser(authority[:at]); err != nil {
			return URL{}, err
		}
		authority = authority[at+1:]
	}
	if !optionalHosts || strings.TrimSpace(authority) != "" {
		if u.Hosts, err = parseHosts(authority, rewritten); err != nil {
			return URL{}, err
		}
	}
	if err := checkTail(u.Hosts, tail); err != nil {
		return URL{}, err
	}
	namespace, query, _ := strings.Cut(tail, "?")
	if u.Namespace, err = parseNamespace(namespace); err != nil {
		return URL{}, err
	}
	u.Params, err = parseParams(query, rewritten)
	return u, err
}

// inForm applies what a driver says of its URLs' timeouts and scope.
func (u URL) inForm(form driver.URLForm) (URL, error) {
	if seconds := u.Params["connect_timeout"]; form.Seconds && digits.MatchString(seconds) {
		u.Params["connect_timeout"] += "s"
		if strings.Trim(seconds, "0") == "" { // It stands for no limit, which a session does not have.
			delete(u.Params, "connect_timeout")
		}
	}
	if form.Scope != "" {
		if u.Namespace == "" {
			return URL{}, fmt.Errorf("URL names no %s; the form is %s://host/%s[/namespace]", form.Scope, u.Scheme, strings.ToUpper(strings.ReplaceAll(form.Scope, " ", "-")))
		}
		scope, _, _ := strings.Cut(u.Namespace[1:], "/")
		u.Scope = "/" + scope
	}
	return u, nil
}

// CleanNamespace checks a namespace, with or without its leading slash. The
// root is the empty namespace.
func CleanNamespace(namespace string) (string, error) {
	clean, err := names.Clean("/" + strings.TrimPrefix(namespace, "/"))
	if err != nil {
		return "", fmt.Errorf("namespace: %w", err)
	}
	return strings.TrimSuffix(clean, "/"), nil
}

func parseNamespace(path string) (string, error) {
	path, err := url.PathUnescape(path)
	if err != nil {
		return "", errors.New("URL's namespace has a stray '%'; write it as %25")
	}
	namespace, err := CleanNamespace(path)
	if err != nil && strings.ContainsAny(path, "=:") { // It may have taken in a token or a password.
		return "", errors.New(quotation.ReplaceAllString(err.Error(), `"..."`))
	}
	return namespace, err
}

func parseUser(info string) (user, password string, err error) {
	user, password, _ = strings.Cut(info, ":")
	user, userErr := url.PathUnescape(user)
	password, passwordErr := url.PathUnescape(password)
	if userErr != nil || passwordErr != nil {
		return "", "", errors.New("URL's user or password has a stray '%'; write it as %25")
	}
	return user, password, nil
}

func parseHosts(list string, withEscapes bool) ([]string, error) {
	if strings.TrimSpace(list) == "" {
		return nil, errors.New("URL has no host")
	}
	hosts := strings.Split(list, ",")
	for i := range hosts {
		hosts[i] = strings.TrimSpace(hosts[i])
		host := hosts[i]
		if withEscapes && !strings.HasPrefix(host, "[") {
			host = escaped.ReplaceAllString(host, "_")
		}
		if err := checkHost(host); err != nil {
			return nil, fmt.Errorf("URL's host number %d %w", i+1, err)
		}
	}
	return hosts, nil
}

func checkHost(host string) error {
	switch {
	case host == "":
		return errors.New("is empty")
	case gap.MatchString(host):
		return errors.New("has white space or punctuation in it; only a comma separates hosts")
	case strings.Contains(host, "&"):
		return errors.New("has '&' in it; the first parameter follows a '?'")
	}
	if addr, err := netip.ParseAddr(host); err == nil && addr.Is6() {
		return errors.New("is an IPv6 address without brackets")
	}
	parts := hostSyntax.FindStringSubmatch(host)
	if parts == nil {
		return errors.New("is not a name or an address")
	}
	name, port := parts[1], parts[2]
	if name[0] == '[' {
		if addr, err := netip.ParseAddr(name[1 : len(name)-1]); err != nil || !addr.Is6() {
			return errors.New("has no IPv6 address in its brackets")
		}
	}
	if n, err := strconv.ParseUint(port, 10, 16); name != host && (err != nil || n == 0) {
		return errors.New("has a port that is not a number from 1 to 65535")
	}
	return nil
}

func parseParams(query string, emptyValues bool) (map[string]string, error) {
	params := map[string]string{}
	for pair := range strings.SplitSeq(query, "&") {
		if pair == "" {
			continue
		}
		name, value, hasValue := strings.Cut(pair, "=")
		name = strings.ToLower(strings.TrimSpace(name))
		bare := !hasValue || !emptyValues && strings.Trim(value, "= ") == ""  // Base64 ends in "=".
		if !nameSyntax.MatchString(name) || bare && len(name) > maxBareName { // It may be a secret that lacks its "=".
			return nil, fmt.Errorf("URL parameter number %d is not of the form name=value", len(params)+1)
		}
		if _, repeated := params[name]; repeated {
			return nil, fmt.Errorf("URL parameter %q is given twice", name)
		}
		// Not QueryUnescape: a plus sign in a token or a file name is itself.
		value, err := url.PathUnescape(strings.TrimSpace(value))
		if err != nil {
			return nil, fmt.Errorf("URL parameter %q has a stray '%%'; write it as %%25", name)
		}
		params[name] = value
	}
	return params, nil
}
