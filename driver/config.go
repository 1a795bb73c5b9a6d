package driver

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"time"
)

// Config is a session's URL and options, parsed and checked.
type Config struct {
	// Hosts are host, host:port, [ipv6] or [ipv6]:port, not yet resolved.
	// A session opened without a URL has none.
	Hosts []string
	// Namespace is empty, or a clean absolute path to put before every path.
	Namespace string

	User     string
	Password string
	// TLS is nil for plain connections.
	TLS *tls.Config

	// SessionTimeout is the lease timeout to ask for.
	SessionTimeout time.Duration
	// Params has the URL parameters that the core does not know, by lower-case name.
	Params map[string]string
	// Logger is never nil.
	Logger *slog.Logger
}

// Addrs returns the hosts as host:port, with defaultPort where one is missing.
func (c Config) Addrs(defaultPort string) []string {
	addrs := slices.Clone(c.Hosts)
	for i, host := range addrs {
		if _, _, err := net.SplitHostPort(host); err != nil {
			addrs[i] = host + ":" + defaultPort
		}
	}
	return addrs
}

// CheckParams returns an error that names a parameter which is not among known.
func (c Config) CheckParams(known ...string) error {
	for _, name := range slices.Sorted(maps.Keys(c.Params)) {
		if slices.Contains(known, name) {
			continue
		}
		if len(known) == 0 {
			return fmt.Errorf("unknown URL parameter %q", name)
		}
		return fmt.Errorf("unknown URL parameter %q (this backend adds %s)", name, strings.Join(known, ", "))
	}
	return nil
}
