package kubernetes

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/coord/coord/driver"
)

// access is how to reach a cluster.
type access struct {
	servers []string // URLs with no final slash
	hosts   []string // each server's host:port; nil for a borrowed client, which dials by itself
	token   *token
	// transport returns the connections of one link, which ends with ctx. They go to addr, unless that is empty.
	transport func(ctx context.Context, addr string) http.RoundTripper
}

// access reads a URL's settings. A pod's own token goes only to the pod's own cluster.
func (b backend) access(cfg driver.Config) (with access, err error) {
	addrs, tokenFile := cfg.Addrs("443"), cfg.Params["token_file"]
	trust := cmp.Or(cfg.TLS.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
	if len(addrs) == 0 {
		host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
		if host == "" || port == "" {
			return with, errors.New("URL has no host, and this is not a pod: KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set")
		}
		addrs = []string{net.JoinHostPort(host, port)}
		if trust.RootCAs == nil {
			if trust.RootCAs, err = readAuthority(filepath.Join(b.serviceAccount, "ca.crt")); err != nil {
				return with, fmt.Errorf("the pod has no service account; set its automountServiceAccountToken: %w", err)
			}
		}
		if cfg.Params["token"] == "" && len(trust.Certificates) == 0 {
			tokenFile = cmp.Or(tokenFile, filepath.Join(b.serviceAccount, "token"))
		}
	}
	for _, addr := range addrs {
		with.servers = append(with.servers, (&url.URL{Scheme: "https", Host: addr}).String())
	}
	with.hosts = addrs
	with.transport = func(ctx context.Context, addr string) http.RoundTripper {
		return newTransport(ctx, addr, trust, cfg.SessionTimeout)
	}
	with.token, err = newToken(cfg.Params["token"], tokenFile)
	return with, err
}

func readAuthority(file string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(file)
	pool := x509.NewCertPool()
	if err == nil && !pool.AppendCertsFromPEM(pem) {
		err = fmt.Errorf("%s has no PEM certificate", file)
	}
	return pool, err
}

func accessThrough(client *http.Client, address string) (access, error) {
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	u, err := url.Parse(address) // Its error would quote any password.
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" || u.User != nil || strings.ContainsAny(address, "?#") {
		return access{}, errors.New("the API server's address is not of the form https://host[:port][/path]")
	}
	transport := cmp.Or(client.Transport, http.DefaultTransport)
	return access{
		servers:   []string{strings.TrimRight(u.String(), "/")},
		token:     &token{},
		transport: func(context.Context, string) http.RoundTripper { return transport },
	}, nil
}

// newTransport uses no proxy, and closes its sockets when ctx ends. In HTTP/2 a renewal waits
// for no other call, and yet shares their server, also behind a load balancer.
func newTransport(ctx context.Context, addr string, trust *tls.Config, timeout time.Duration) *http.Transport {
	silence := max(timeout/3, time.Second)
	return &http.Transport{
		DialContext: func(_ context.Context, network, named string) (net.Conn, error) {
			dialer := net.Dialer{Timeout: 3 * silence}
			c, err := dialer.DialContext(ctx, network, cmp.Or(addr, named))
			if err != nil {
				return nil, err
			}
			return socket{c, context.AfterFunc(ctx, func() { _ = c.Close() })}, nil
		},
		TLSClientConfig:     trust.Clone(),
		TLSHandshakeTimeout: 3 * silence,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: silence, PingTimeout: silence},
		MaxIdleConnsPerHost: 16,
		DisableCompression:  true,
	}
}

// A socket is a connection that its link would close.
type socket struct {
	net.Conn
	forget func() bool
}

func (s socket) Close() error {
	s.forget()
	return s.Conn.Close()
}
