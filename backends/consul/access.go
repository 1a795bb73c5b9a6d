package consul

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/secret"
)

// An access is how a session secures its requests.
type access struct {
	tokens map[string]*secret.Bearer // by address
	asks   bool                      // the tokens come from the program's function
	basic  *basicAuth                // nil without a user
	secure func() *tls.Config        // for a new connection; nil without TLS
}

// accessFor takes from the environment what the URL and the options leave out. It reads
// no other variable, so one that they override cannot make it fail.
func accessFor(cfg driver.Config, addrs []string, token string, tokenFile secret.File) (a access, err error) {
	if cfg.User != "" {
		a.basic = newBasicAuth(cfg.User, cfg.Password, cfg.Files.Password)
	} else if auth := os.Getenv(api.HTTPAuthEnvName); auth != "" {
		user, password, _ := strings.Cut(auth, ":")
		a.basic = newBasicAuth(user, password, nil)
	}

	if on, _ := strconv.ParseBool(os.Getenv(api.HTTPSSLEnvName)); on || cfg.TLS != nil {
		if a.secure, err = completeTLS(cfg); err != nil {
			return access{}, fmt.Errorf("TLS from Consul's environment variables: %w", err)
		}
	}

	var bearer *secret.Bearer
	switch {
	case token != "" || tokenFile.Path != "":
		bearer, err = secret.NewBearer(token, tokenFile, nil)
	case cfg.Secret != nil:
		a.asks = true
	default:
		bearer, err = envToken()
	}
	a.tokens = map[string]*secret.Bearer{}
	for _, addr := range addrs {
		if a.asks {
			bearer, err = secret.NewBearer("", secret.File{}, func(ctx context.Context) (string, error) { return cfg.Secret(ctx, addr) })
		}
		a.tokens[addr] = bearer
	}
	return a, err
}

func (a access) close() {
	for _, token := range a.tokens {
		token.Close()
	}
}

// envToken prefers the file, as Consul's own client does. An empty file means no token.
func envToken() (*secret.Bearer, error) {
	file := secret.Env(api.HTTPTokenFileEnvName)
	if file.Path == "" {
		return secret.NewBearer(strings.TrimSpace(os.Getenv(api.HTTPTokenEnvName)), secret.File{}, nil)
	}
	bearer, err := secret.NewBearer("", file, nil)
	if errors.Is(err, secret.ErrEmpty) {
		return nil, nil
	}
	return bearer, err
}

// completeTLS returns a function that gives the session's configuration with its gaps
// filled, and with all files as they are at the time.
func completeTLS(cfg driver.Config) (func() *tls.Config, error) {
	if cfg.TLS == nil {
		cfg.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	var files secret.TLSFiles
	var env api.TLSConfig
	if cfg.TLS.ServerName == "" {
		env.Address = os.Getenv(api.HTTPTLSServerName)
	}
	if cfg.TLS.RootCAs == nil {
		if files.CA = secret.Env(api.HTTPCAFile); files.CA.Path == "" {
			env.CAPath = os.Getenv(api.HTTPCAPath)
		}
	}
	if len(cfg.TLS.Certificates) == 0 && cfg.TLS.GetClientCertificate == nil {
		files.Cert, files.Key = secret.Env(api.HTTPClientCert), secret.Env(api.HTTPClientKey)
	}
	reread, err := files.Load()
	if err != nil {
		return nil, err
	}
	first, err := api.SetupTLSConfig(&env)
	if err != nil {
		return nil, err
	}
	var lastGood atomic.Pointer[tls.Config]
	lastGood.Store(first)
	return func() *tls.Config {
		if now, err := api.SetupTLSConfig(&env); err == nil { // It reads the directory of authorities.
			lastGood.Store(now)
		}
		secure, gaps := cfg.CurrentTLS(), lastGood.Load()
		secure.ServerName, secure.RootCAs = cmp.Or(secure.ServerName, gaps.ServerName), cmp.Or(secure.RootCAs, gaps.RootCAs)
		reread(secure)
		return secure
	}, nil
}

// A basicAuth is a user and a password, for a proxy in front of Consul.
type basicAuth struct {
	user     string
	password atomic.Pointer[string] // the last that has worked, since a file may be rewritten early
	reread   func() string          // nil without a file
}

func newBasicAuth(user, password string, reread func() string) *basicAuth {
	b := &basicAuth{user: user, reread: reread}
	b.password.Store(&password)
	return b
}
