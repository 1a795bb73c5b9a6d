package consul

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/internal/kit/secret"
)

// client returns a client that takes nothing more from the environment.
func (a access) client(addr string, transport http.RoundTripper) (*api.Client, error) {
	cfg := &api.Config{
		Address:    addr,
		Scheme:     "http",
		Token:      "replaced by the sender", // Given none, the client would look for one.
		HttpClient: &http.Client{Transport: sender{a, a.tokens[addr], transport}},
	}
	if a.basic != nil {
		cfg.HttpAuth = &api.HttpBasicAuth{Username: a.basic.user}
	}
	if a.secure != nil {
		cfg.Scheme = "https"
	}
	return api.NewClient(cfg)
}

// A sender gives each request the session's present credentials.
type sender struct {
	access
	token     *secret.Bearer
	transport http.RoundTripper
}

// RoundTrip sends a request again if it was denied with a secret that has been replaced.
// A request that is denied has taken no effect.
func (s sender) RoundTrip(r *http.Request) (*http.Response, error) {
	var password string
	if s.basic != nil {
		password = *s.basic.password.Load()
	}
	resp, token, err := s.send(r, password)
	if err != nil || !isDenial(resp) {
		return resp, err
	}
	reason := peek(resp)
	if says(reason, []string{aclsDisabled}) {
		return resp, nil
	}

	// A valid token often lacks some right, which is no reason to have a new one made.
	valid := s.asks && says(reason, []string{permissionDenied})
	newToken, next := !valid && s.token.Replaced(r.Context(), token), password
	if s.basic != nil && s.basic.reread != nil && !says(reason, denials) { // Consul's own denial has passed the proxy.
		next = s.basic.reread()
	}
	if !newToken && next == password {
		return resp, nil
	}
	if resp, _, err = s.send(r, next); err == nil && next != password && !isDenial(resp) {
		s.basic.password.Store(&next)
	}
	return resp, err
}

func isDenial(resp *http.Response) bool {
	return resp.StatusCode == http.StatusForbidden || resp.StatusCode == http.StatusUnauthorized
}

// peek frees a response's connection. It returns the start of the body, which can be read again.
func peek(resp *http.Response) string {
	start, _ := io.ReadAll(io.LimitReader(resp.Body, 4<<10)) // After an error, the status says enough.
	_ = resp.Body.Close()
	resp.Body = io.NopCloser(bytes.NewReader(start))
	return string(start)
}

// send also returns the token that it has sent.
func (s sender) send(given *http.Request, password string) (_ *http.Response, token string, err error) {
	if token, err = s.token.Current(given.Context()); err != nil {
		return nil, "", err
	}
	r := resendable(given)
	// No setting makes the client leave out the environment's namespace or partition.
	if query := r.URL.RawQuery; strings.Contains(query, "ns=") || strings.Contains(query, "partition=") {
		params := r.URL.Query()
		params.Del("ns")
		params.Del("partition")
		r.URL.RawQuery = params.Encode()
	}
	const tokenHeader = "X-Consul-Token" //nolint:gosec // It is a name.
	if r.Header.Del(tokenHeader); token != "" {
		r.Header.Set(tokenHeader, token)
	}
	if _, _, kept := r.BasicAuth(); kept && s.basic != nil { // A redirect to another host has dropped the user.
		r.SetBasicAuth(s.basic.user, password)
	}
	if r.Method == http.MethodGet {
		r.Header.Set("Cache-Control", "no-cache")
	}
	resp, err := s.transport.RoundTrip(r)
	return resp, token, err
}

// resendable returns a copy of a request with a body of its own.
func resendable(given *http.Request) *http.Request {
	r := given.Clone(given.Context())
	if r.GetBody != nil {
		r.Body, _ = r.GetBody() // The client's bodies are in memory.
	}
	return r
}
