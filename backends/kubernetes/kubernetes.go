// Package kubernetes is the backend for Kubernetes. It keeps its lines in Lease
// objects, and needs no custom resource. It has no data nodes.
//
//	kubernetes://[host[:443][,host...]]/kubernetes-namespace[/namespace][?params]
//
// With no host it uses the cluster and the service account of its pod. Hosts are
// API servers of one cluster, are tried in order, and are always spoken to in TLS.
// Its own parameters are:
//
//	token         a bearer token
//	token_file    a file that holds one, and is read again as it is replaced
//	native_locks  true to share locks with client-go's election; see [Options]
//
// With neither token nor token_file, the token is that of coord.WithSecret, or else the pod's.
//
// The account needs the verbs get, list, watch, create, patch and delete on the
// leases of the Kubernetes namespace.
package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/workers"
)

func init() {
	driver.Register("kubernetes", backend{serviceAccount: "/var/run/secrets/kubernetes.io/serviceaccount"})
}

// Options are the choices that a URL makes with its path and parameters.
type Options struct {
	// Namespace is the Kubernetes namespace that has the Lease objects. It is required.
	Namespace string
	// NativeLocks makes each holder of a mutex, an election or a write lock at "/NAME"
	// also hold the Lease NAME, as a leader of client-go's does. Such a lock at any
	// other path is refused, and so is a session with a namespace of its own.
	NativeLocks bool
}

// FromClient returns a driver for coord.OpenDriver that reaches the API server at an
// address such as "https://host:6443" through a client's transport, which brings the
// credentials. With client-go, those are rest.HTTPClientFor(config) and config.Host.
// The client stays the caller's, and its Timeout does not apply.
func FromClient(client *http.Client, address string, opts Options) driver.Driver {
	return borrowed{client, address, opts}
}

// backend is the driver of URLs.
type backend struct {
	serviceAccount string // the directory in which a pod has its credentials
}

func (backend) URLForm() driver.URLForm {
	return driver.URLForm{OptionalHosts: true, Scope: "Kubernetes namespace"}
}

func (b backend) Connect(cfg driver.Config) (driver.Conn, error) {
	if err := checkParams(cfg); err != nil {
		return nil, err
	}
	native, err := strconv.ParseBool(strings.ToLower(cmp.Or(cfg.Params["native_locks"], "false")))
	if err != nil {
		return nil, errors.New(`URL parameter "native_locks" must be true or false`)
	}
	with, err := b.access(cfg)
	if err != nil {
		return nil, err
	}
	scope, _, _ := strings.Cut(strings.TrimPrefix(cfg.Namespace, "/"), "/")
	cfg.Namespace = strings.TrimPrefix(cfg.Namespace, "/"+scope)
	return connect(cfg, with, Options{Namespace: scope, NativeLocks: native})
}

func checkParams(cfg driver.Config) error {
	if cfg.User != "" {
		return errors.New("kubernetes:// has no users or passwords; give token, token_file or tls_cert_file")
	}
	if err := cfg.CheckParams("token", "token_file", "native_locks"); err != nil {
		return err
	}
	for name, value := range cfg.Params {
		if value == "" {
			return fmt.Errorf("URL parameter %q has no value", name)
		}
	}
	return nil
}

// borrowed is the driver of [FromClient].
type borrowed struct {
	client  *http.Client
	address string
	opts    Options
}

func (b borrowed) Connect(cfg driver.Config) (driver.Conn, error) {
	switch {
	case b.client == nil:
		return nil, errors.New("the HTTP client is nil")
	case cfg.TLS != nil:
		return nil, errors.New("WithTLS does not apply to a ready HTTP client")
	case cfg.Secret != nil:
		return nil, errors.New("WithSecret does not apply to a ready HTTP client")
	}
	with, err := accessThrough(b.client, b.address)
	if err != nil {
		return nil, err
	}
	return connect(cfg, with, b.opts)
}

var namespaceSyntax = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

func connect(cfg driver.Config, with access, opts Options) (driver.Conn, error) {
	switch {
	case !namespaceSyntax.MatchString(opts.Namespace):
		return nil, fmt.Errorf("%.100q cannot be a Kubernetes namespace, which has 1 to 63 lower-case letters, digits and inner dashes", opts.Namespace)
	case opts.NativeLocks && cfg.Namespace != "":
		return nil, fmt.Errorf("with native locks a path is the name of a Lease, so there can be no namespace %q inside the Kubernetes namespace", cfg.Namespace)
	}
	c := &conn{namespace: cfg.Namespace, timeout: cfg.SessionTimeout, native: opts.NativeLocks, log: cfg.Logger}
	c.workers, c.ctx = workers.New()
	c.api = newClient(c.ctx, with, opts.Namespace, cfg.SessionTimeout)
	return c, nil
}

type conn struct {
	api       *client
	namespace string // coord's, inside the Kubernetes namespace
	timeout   time.Duration
	native    bool
	log       *slog.Logger

	hasRights atomic.Bool
	seen      sightings
	amnesia   amnesia

	ctx     context.Context // ends at Close
	workers *workers.Group
}

func (c *conn) Close() error {
	c.workers.Close()
	c.api.clusters.Close()
	for _, token := range c.api.tokens {
		token.Close()
	}
	return nil
}
