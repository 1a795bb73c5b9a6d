package kubernetes

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/coord/coord/driver"
)

// These say that a request took no effect. The driver acts on them itself.
var (
	errAbsent   = errors.New("there is no such Lease")
	errConflict = errors.New("another client has written the Lease first")
	errTooOld   = errors.New("the API server no longer has the history that was asked for")
)

// overtaken reports whether a write failed because the object is no longer as it was read.
func overtaken(err error) bool { return errors.Is(err, errConflict) || errors.Is(err, errAbsent) }

// A status is a refusal. One that is not the API server's own has only its Code.
type status struct {
	Kind    string `json:"kind"`
	Code    int    `json:"code"`
	Message string `json:"message"`
	Details struct {
		Kind string `json:"kind"`
		Name string `json:"name"`
	} `json:"details"`

	retryAfter time.Duration
}

// readStatus closes the body. Half of one would pass for a proxy's answer, and so is an error.
func readStatus(response *http.Response) (status, error) {
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	s := parseStatus(text)
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	s.Code, s.retryAfter = response.StatusCode, time.Duration(seconds)*time.Second
	return s, err
}

// parseStatus drops any other text, since a proxy's page may quote the request and its token.
func parseStatus(text []byte) (s status) {
	if json.Unmarshal(text, &s) != nil || s.Kind != "Status" {
		return status{}
	}
	return s
}

func (s status) String() string {
	return fmt.Sprintf("%.500s (status %d)", cmp.Or(s.Message, http.StatusText(s.Code)), s.Code)
}

func denies(code int) bool { return code == http.StatusUnauthorized || code == http.StatusForbidden }

func (s status) errorOf(r request, namespace string) error {
	switch code := s.Code; {
	case code == http.StatusUnauthorized:
		return fmt.Errorf("%w: the API server does not accept the token or certificate: %s", driver.ErrDenied, s)
	case code == http.StatusForbidden:
		return fmt.Errorf("%w: the Kubernetes namespace %q must exist, and have a Role that gives the account the verb %q on leases: %s",
			driver.ErrDenied, namespace, r.verb, s)
	case code == http.StatusNotFound && s.Details.Kind == "namespaces":
		return fmt.Errorf("%w: there is no Kubernetes namespace %q; create it, or correct the name", driver.ErrRefused, namespace)
	// Safety: a session's absence frees its locks, so a proxy's 404 must not pass for that.
	case code == http.StatusNotFound && s.Details.Kind == "leases" && s.Details.Name == r.name:
		return errAbsent
	case code == http.StatusConflict && s.Kind != "":
		return errConflict
	case code == http.StatusGone:
		return errTooOld
	case code == http.StatusTooManyRequests:
		return fmt.Errorf("%w: %s", driver.ErrUnavailable, s)
	case code == http.StatusNotFound && s.Kind == "":
		return fmt.Errorf("%w: the server has no API for leases; check that it is a Kubernetes API server: %s", driver.ErrRefused, s)
	case code == http.StatusRequestTimeout || code < http.StatusMultipleChoices || code >= 499: // 499 is a proxy's, for a request that was given up.
		return fmt.Errorf("%s a Lease: %s", r.verb, s)
	default:
		return fmt.Errorf("%w: %s a Lease: %s", driver.ErrRefused, r.verb, s)
	}
}
