package address

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/shipped"
)

// Signs in the text of a failure to connect. Only the text is left of most causes:
// gRPC keeps no more, and nor does the core.
var (
	signsOfNoTLS = []string{"does not look like a TLS handshake", "HTTP response to HTTPS client"}
	signsOfTLS   = []string{"HTTP request to an HTTPS server", "HTTP request was sent to HTTPS port"}
	// The server is of the right kind.
	signsOfBackend = []string{"leader", "quorum", "rate limit", "too many", "read-only"}
	// Something took the connection, and then hung up or spoke another protocol.
	signsOfStranger = []string{"EOF", "connection reset", "broken pipe", "preface", "malformed HTTP", "status 404", "status code", "unknown service"}
	signsOfNobody   = []string{"connection refused", "actively refused", "lookup ", "no route", "unreachable", "dial unix"}
)

// Hint says what may be wrong with a URL, given how connecting to it failed and
// whether that was with TLS. It is empty if the failure does not point to the URL.
func (u URL) Hint(err error, secure bool) string {
	text := strings.Replace(err.Error(), strings.Join(u.Hosts, ", "), "", 1) // A host's name is no sign.
	shows := func(signs []string) bool {
		return slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(text, sign) })
	}
	own := shipped.ByScheme(u.Scheme)
	server := cmp.Or(own.Server, u.Scheme)
	switch {
	case len(u.Hosts) == 0 || errors.Is(err, context.Canceled):
		return ""
	case shows(signsOfNoTLS):
		return "that port does not speak TLS: turn TLS off, or name the server's TLS port"
	case shows(signsOfTLS):
		return "that port wants TLS: add tls=true or tls_ca_file to the URL"
	case errors.Is(err, driver.ErrDenied) || shows(signsOfBackend) || own.Mark != "" && strings.Contains(text, own.Mark):
		return ""
	}
	for _, host := range u.Hosts {
		_, port, _ := net.SplitHostPort(host)
		for _, other := range shipped.Backends {
			if own.Server != "" && other.Server != own.Server && slices.Contains(other.Ports, port) {
				return fmt.Sprintf("the scheme is for %s, but %s has the usual port of %s, whose scheme is %s", server, host, other.Server, other.Schemes[0])
			}
		}
	}
	doubt := fmt.Sprintf("may not be %s's: check the URL's scheme and port. Or it may want TLS: add tls=true or tls_ca_file", server)
	if secure {
		doubt = fmt.Sprintf("may not be %s's: check the URL's scheme and port. Or it may not speak TLS, or want a client certificate", server)
	}
	switch {
	case shows(signsOfStranger):
		return "if the server is up, that port " + doubt
	case errors.Is(err, driver.ErrUnavailable) && !shows(signsOfNobody):
		return "if the server is up and can be reached, that port " + doubt
	}
	return ""
}
