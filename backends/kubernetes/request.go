package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/coord/coord/driver"
)

// A verb is what a request does, as a Role names it.
type verb string

const (
	verbGet    verb = "get"
	verbList   verb = "list"
	verbWatch  verb = "watch"
	verbCreate verb = "create"
	verbPatch  verb = "patch"
	verbDelete verb = "delete"
)

func (v verb) method() string {
	switch v {
	case verbCreate:
		return http.MethodPost
	case verbPatch:
		return http.MethodPatch
	case verbDelete:
		return http.MethodDelete
	default:
		return http.MethodGet
	}
}

func (v verb) contentType() string {
	if v == verbPatch {
		return "application/merge-patch+json"
	}
	return "application/json"
}

type request struct {
	verb  verb
	name  string // empty for the collection
	query url.Values
	body  []byte
	// vital is for those that keep a lease. They never wait, and their failure makes the client change servers.
	vital bool
	// renews is for the vital requests of a renewal, whose failure suspends the session.
	renews bool
	// only is the link for a question about one server, or else nil.
	only *link
}

func (r request) target(namespace string) string {
	target := "/apis/coordination.k8s.io/v1/namespaces/" + namespace + "/leases"
	if r.name != "" && r.verb != verbCreate {
		target += "/" + r.name
	}
	if len(r.query) > 0 {
		target += "?" + r.query.Encode()
	}
	return target
}

func getting(name string) request { return request{verb: verbGet, name: name} }

func creating(o object) request {
	o.APIVersion, o.Kind = "coordination.k8s.io/v1", "Lease"
	return request{verb: verbCreate, name: o.Name, body: encode(o)}
}

// patching sets the fields that change has. If that has a version, the object must be at it.
// Unlike an update, a patch never brings a deleted Lease back.
func patching(name string, change object) request {
	return request{verb: verbPatch, name: name, body: encode(change)}
}

// deleting requires that the object is at a version, unless that is zero.
func deleting(name string, version uint64) request {
	r := request{verb: verbDelete, name: name}
	if version != 0 {
		r.body = fmt.Appendf(nil, `{"preconditions":{"resourceVersion":"%d"}}`, version)
	}
	return r
}

func selecting(name string) url.Values { return url.Values{"fieldSelector": {"metadata.name=" + name}} }

func watching(name string, after uint64) request {
	query := selecting(name)
	query.Set("watch", "true")
	query.Set("resourceVersion", strconv.FormatUint(after, 10))
	return request{verb: verbWatch, query: query}
}

func (r request) asVital() request {
	r.vital = true
	return r
}

func (r request) asRenewal() request {
	r.vital, r.renews = true, true
	return r
}

// blamesServer reports whether it is the server's fault that there was no answer. Only a vital
// request is sure to have been given enough time.
func (r request) blamesServer(ctx context.Context) bool {
	return ctx.Err() == nil || r.vital && errors.Is(ctx.Err(), context.DeadlineExceeded)
}

// maxAnswer is above a page of the largest objects.
const maxAnswer = 2 * pageSize * maxAnnotations

// call makes a request that is not a watch, and returns the answer.
func (c *client) call(ctx context.Context, r request) (answer []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	if !r.vital && r.only == nil {
		if err := c.calls.Take(ctx); err != nil {
			return nil, driver.NotApplied(err)
		}
		defer c.calls.Free()
	}
	body, err := c.send(ctx, r)
	if err == nil {
		defer body.Close()
		answer, err = io.ReadAll(io.LimitReader(body, maxAnswer))
	}
	if r.verb.method() == http.MethodGet && !errors.Is(err, errAbsent) {
		err = driver.NotApplied(err)
	}
	return answer, err
}

// object makes a request that is answered with the object.
func (c *client) object(ctx context.Context, r request) (*object, error) {
	answer, err := c.call(ctx, r)
	if err != nil {
		return nil, err
	}
	return parseObject(answer, r.name)
}

// find is object for a get. It returns nil if there is none.
func (c *client) find(ctx context.Context, r request) (*object, error) {
	o, err := c.object(ctx, r)
	if errors.Is(err, errAbsent) {
		return nil, nil
	}
	return o, driver.NotApplied(err)
}

// remove makes a delete, for which an object that has gone already is a success.
func (c *client) remove(ctx context.Context, r request) error {
	if _, err := c.call(ctx, r); !errors.Is(err, errAbsent) {
		return err
	}
	return nil
}

const pageSize = 100

// A page is a list's answer. Like a get's, it reflects every write that finished before the request.
type page struct {
	Metadata struct {
		Version  uint64 `json:"resourceVersion,string"`
		Continue string `json:"continue"`
	} `json:"metadata"`
	Items []*object `json:"items"`
}

func (c *client) list(ctx context.Context, query url.Values) (p page, err error) {
	answer, err := c.call(ctx, request{verb: verbList, query: query})
	if err == nil && (json.Unmarshal(answer, &p) != nil || p.Metadata.Version == 0 || slices.Contains(p.Items, nil)) {
		err = errNotAnAPIServer
	}
	return p, driver.NotApplied(err)
}

// listAll gives visit the objects that a label selector matches, page by page.
func (c *client) listAll(ctx context.Context, selector string, visit func(page) error) error {
	query := url.Values{"labelSelector": {selector}, "limit": {strconv.Itoa(pageSize)}}
	for {
		p, err := c.list(ctx, query)
		if err != nil {
			return err
		}
		if err := visit(p); err != nil || p.Metadata.Continue == "" {
			return err
		}
		query.Set("continue", p.Metadata.Continue)
	}
}

// checkRights tries the verbs on an object that does not exist. Otherwise a lock could be
// taken by an account that cannot release it, or cannot hear of its loss.
func (c *client) checkRights(ctx context.Context) error {
	name := kindSession.prefix() + "none"
	cached := selecting(name)
	cached.Set("resourceVersion", "0")
	for _, r := range []request{getting(name), {verb: verbList, query: cached}, watching(name, 0), patching(name, object{}), deleting(name, 0)} {
		body, err := c.send(ctx, r.asVital())
		if err == nil {
			_ = body.Close()
		} else if !errors.Is(err, errAbsent) {
			return driver.NotApplied(err)
		}
	}
	return nil
}
