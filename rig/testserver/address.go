package testserver

import (
	"crypto/rand"
	"net/url"
	"slices"
	"strings"

	"github.com/coord/coord/driver"
)

// Account names the sessions' role and database on PostgreSQL, and their user and
// namespace on Kubernetes.
const Account = "coord"

// Root returns what a driver takes from the front of its namespace: the database or
// the Kubernetes namespace. The namespaces that this package is given are below it.
func (k Kind) Root() string {
	if k.hasAccount() {
		return "/" + Account
	}
	return ""
}

// URL returns the URL of a namespace on all members, with parameters such as
// "session_timeout=2s". Only on PostgreSQL and Kubernetes does it carry credentials,
// and there a parameter replaces the one that the URL would have had.
func (s *Server) URL(namespace string, params ...string) string {
	return s.URLAt(s.Addrs(), namespace, params...)
}

// URLAt is like [Server.URL] for any addresses, such as those of proxies.
func (s *Server) URLAt(addrs []string, namespace string, params ...string) string {
	if s.kind.isPostgres() {
		params = withDefaults(params, s.sslParams()...)
	}
	return s.kind.URL(addrs, namespace, params...)
}

// URL is like [Server.URLAt] for a server that was not asked to be secure.
func (k Kind) URL(addrs []string, namespace string, params ...string) string {
	var user string
	switch {
	case k.isPostgres():
		user = Account + ":" + PostgresPassword + "@"
		params = withDefaults(params, "sslmode=disable")
	case k == Kubernetes:
		c, _ := kubernetesCredentials() // If that fails, no server has started.
		params = withDefaults(params, "tls_ca_file="+url.QueryEscape(c.CAFile))
		if !hasParam(params, "token_file") {
			params = withDefaults(params, "token="+c.Token)
		}
	}
	address := k.Scheme() + "://" + user + strings.Join(addrs, ",") + k.Root() + rooted(namespace)
	if len(params) > 0 {
		address += "?" + strings.Join(params, "&")
	}
	return address
}

func withDefaults(params []string, defaults ...string) []string {
	return slices.Concat(slices.DeleteFunc(defaults, func(param string) bool {
		name, _, _ := strings.Cut(param, "=")
		return hasParam(params, name)
	}), params)
}

func hasParam(params []string, name string) bool {
	return strings.Contains("&"+strings.Join(params, "&"), "&"+name+"=")
}

// DriverConfig returns what the kind's driver needs to use a namespace with the
// server's credentials. The hosts, the timeout and the logger are left to the caller.
func (s *Server) DriverConfig(namespace string) driver.Config {
	c := s.credentials
	cfg := driver.Config{Namespace: s.kind.Root() + rooted(namespace), TLS: c.TLSConfig(), Params: map[string]string{}}
	switch {
	case s.kind.isPostgres():
		cfg.User, cfg.Password = Account, PostgresPassword
		if !s.options.Secure {
			cfg.Params["sslmode"] = "disable"
		}
	case s.kind != Consul && s.kind != Kubernetes:
		cfg.User, cfg.Password = c.User, c.Password
	case c.Token != "":
		cfg.Params["token"] = c.Token
	}
	return cfg
}

// Namespace returns a new namespace, with its leading slash, that no other test uses.
func Namespace() string { return "/t" + strings.ToLower(rand.Text()[:12]) }

// rooted gives a namespace one leading slash, unless it is empty.
func rooted(namespace string) string {
	return strings.TrimSuffix("/"+strings.Trim(namespace, "/"), "/")
}
