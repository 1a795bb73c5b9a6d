// Package discovery lets the instances of a service say where they are, and lets clients
// find them. It stores what Curator's ServiceDiscovery stores, which Spring Cloud uses too.
//
// An instance calls [Registry.Register], and stays listed through lost leases until it
// closes the registration, dies, or is displaced by a later instance with its id. A client
// calls [Registry.Watch], whose list outlasts an outage. For gRPC clients there is
// [github.com/coord/coord/recipes/discovery/grpcresolver].
package discovery

import (
	"fmt"
	"strings"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/internal/recipe"
)

// label is what events call an instance.
const label = "instance"

// A Registry is the services below one path. It is safe for concurrent use.
//
// An instance whose JSON cannot be read is passed over, and reported to the session's logger
// and hooks as [coord.EventMalformed]. A watch does that once for each value that it takes.
type Registry struct {
	site  recipe.Site
	grace func() time.Duration
}

// An Option configures a registry.
type Option func(*Registry)

// WithGrace sets for how long after an outage a watch keeps the instances that the server
// has lost, so that they can register again. The default is twice the session's timeout.
func WithGrace(grace time.Duration) Option {
	return func(r *Registry) { r.grace = func() time.Duration { return grace } }
}

// New returns the registry at a path, which is Curator's basePath. Spring Cloud's is
// "/services". New touches no server. If the backend has no nodes, the error is
// [errors.ErrUnsupported].
func New(session coord.Session, path string, opts ...Option) (*Registry, error) {
	site, err := recipe.AtNode(session, path)
	if err != nil {
		return nil, err
	}
	r := &Registry{site: site, grace: func() time.Duration { return 2 * session.Timeout() }}
	for _, opt := range opts {
		if opt == nil {
			return nil, recipe.Invalid("an option is nil")
		}
		opt(r)
	}
	if r.grace() < 0 {
		return nil, recipe.Invalid("the grace %v is negative", r.grace())
	}
	return r, nil
}

func (r *Registry) service(name string) (recipe.Site, error) {
	return below(r.site, "service name", name)
}

// below returns the child of a site, if the name is one legal segment of a path.
func below(parent recipe.Site, what, name string) (recipe.Site, error) {
	if name == "" || strings.Contains(name, "/") {
		return recipe.Site{}, recipe.Invalid("%s %.100q is empty or has a slash", what, name)
	}
	child := parent.Child(name)
	if err := child.Check(); err != nil {
		return recipe.Site{}, fmt.Errorf("%s %.100q: %w", what, name, err)
	}
	return child, nil
}
