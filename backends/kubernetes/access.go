package kubernetes

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/secret"
)

// access is how to reach a cluster.
type access struct {
	servers []string         // URLs with no final slash
	hosts   []string         // each server's host:port; nil for a borrowed client, which dials by itself
	tokens  []*secret.Bearer // for each server
	// newPool returns the connections of one link, which ends with ctx. They go to addr, unless that is empty.
	newPool func(ctx context.Context, addr string) *pool
}

// access reads a URL's settings. A pod's own token goes only to the pod's own cluster.
func (b backend) access(cfg driver.Config) (with access, err error) {
	cfg.TLS = cmp.Or(cfg.TLS, &tls.Config{MinVersion: tls.VersionTLS12})
	with.hosts = cfg.Addrs("443")
	tokenFile, trustPod := secret.Param("token_file", cfg.Params["token_file"]), func(*tls.Config) {}
	if len(with.hosts) == 0 {
		host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
		if host == "" || port == "" {
			return with, errors.New("URL has no host, and this is not a pod: KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set")
		}
		with.hosts = []string{net.JoinHostPort(host, port)}
		if cfg.TLS.RootCAs == nil {
			if trustPod, err = (secret.TLSFiles{CA: b.mounted("ca.crt")}).Load(); err != nil {
				return with, fmt.Errorf("the pod has no service account; set its automountServiceAccountToken: %w", err)
			}
		}
		if cfg.Params["token"] == "" && tokenFile.Path == "" && cfg.Secret == nil && len(cfg.TLS.Certificates) == 0 {
			tokenFile = b.mounted("token")
		}
	}
	for _, host := range with.hosts {
		with.servers = append(with.servers, (&url.URL{Scheme: "https", Host: host}).String())
	}
	trust := func() *tls.Config {
		current := cfg.CurrentTLS()
		trustPod(current)
		return current
	}
	with.newPool = func(ctx context.Context, addr string) *pool { return newPool(ctx, addr, trust, cfg.SessionTimeout) }
	with.tokens, err = tokensFor(with.hosts, cfg, tokenFile)
	return with, err
}

func (b backend) mounted(name string) secret.File {
	return secret.File{Path: filepath.Join(b.serviceAccount, name), NamedBy: "the service account's " + name}
}

// tokensFor gives all hosts the token of the URL or its file, or else each host the token of WithSecret.
func tokensFor(hosts []string, cfg driver.Config, file secret.File) ([]*secret.Bearer, error) {
	given, err := secret.NewBearer(cfg.Params["token"], file, nil)
	if err != nil {
		return nil, err
	}
	if text, _ := given.Current(context.Background()); strings.Contains(text, " ") { // It has been read already.
		given.Close()
		return nil, errors.New(`the token is not one word; leave out any "Bearer"`)
	}
	tokens := make([]*secret.Bearer, len(hosts))
	for i, host := range hosts {
		if tokens[i] = given; given == nil && cfg.Secret != nil {
			// With only a function, nothing is read yet that could fail.
			tokens[i], _ = secret.NewBearer("", secret.File{}, func(ctx context.Context) (string, error) { return cfg.Secret(ctx, host) })
		}
	}
	return tokens, nil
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
		servers: []string{strings.TrimRight(u.String(), "/")},
		tokens:  []*secret.Bearer{nil},
		newPool: func(context.Context, string) *pool { return &pool{shared: transport} },
	}, nil
}
