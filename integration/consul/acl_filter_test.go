package consul

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/subtree"
	"github.com/coord/coord/move"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/secured"
	"github.com/coord/coord/rig/testserver"
)

// aclRule returns a rule of Consul's for a key or a prefix in the namespace.
func aclRule(s secured.Scene, kind, path, policy string) string {
	return fmt.Sprintf("%s %q { policy = %q }\n", kind, s.Namespace[1:]+path, policy)
}

// withConsulData makes /conf/public, /conf/secret/key and /conf/password, and as
// another client would, /conf/foreign/key.
func withConsulData(s secured.Scene) coord.Session {
	owner := s.Connect(s.URLOf(s.NewAccount()))
	for _, path := range []string{"/conf/public", "/conf/secret/key", "/conf/password"} {
		s.Must(fixture.ErrOf(owner.Nodes().Create(s.Ctx, path, []byte("v"), coord.CreateParents)))
	}
	admin, err := s.Server.ConsulClient()
	s.Must(err)
	s.Must(fixture.ErrOf(admin.KV().Put(&api.KVPair{Key: s.Namespace[1:] + "/conf/foreign/key"}, nil)))
	return owner
}

func TestConsulListingIsWholeOrDenied(t *testing.T) {
	for name, c := range map[string]struct {
		base               secured.Access
		kind, path, policy string
	}{
		"a writer is denied a subtree":                 {secured.ReadWrite, "key_prefix", "/conf/secret", "deny"},
		"a writer is denied another client's subtree":  {secured.ReadWrite, "key_prefix", "/conf/foreign/", "deny"},
		"a writer is denied one key":                   {secured.ReadWrite, "key", "/conf/password", "deny"},
		"a writer is denied all that is listed":        {secured.ReadWrite, "key_prefix", "/conf/", "deny"},
		"a reader is denied a subtree":                 {secured.ReadOnly, "key_prefix", "/conf/secret", "deny"},
		"a reader is denied the children of a node":    {secured.ReadOnly, "key_prefix", "/conf/secret/", "deny"},
		"a reader is denied all that is listed":        {secured.ReadOnly, "key_prefix", "/conf/", "deny"},
		"a reader is denied something else":            {secured.ReadOnly, "key_prefix", "/other/", "deny"},
		"a writer is denied something else":            {secured.ReadWrite, "key_prefix", "/other/", "deny"},
		"a writer may only read a part of the listing": {secured.ReadWrite, "key_prefix", "/conf/secret", "read"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := secured.New(t, secured.Shared(t, testserver.Consul))
			withConsulData(s)
			a := s.ConsulAccount(secured.ConsulSessionRule + aclRule(s, c.kind, c.path, c.policy))
			a.Limit(c.base)
			session := s.Connect(s.URLOf(a))
			exported, _, exportErr := subtree.Export(s.Ctx, session, "/conf", subtree.Snapshot)
			results := map[string]error{
				"Export":   exportErr,
				"Children": fixture.ErrOf(session.Nodes().Children(s.Ctx, "/conf")),
				"Locks":    fixture.ErrOf(session.Locks(s.Ctx, "/conf")),
			}
			if c.policy == "deny" && strings.HasPrefix(c.path, "/conf") {
				results["DeleteTree"] = session.Nodes().DeleteTree(s.Ctx, "/conf")
				for what, err := range results {
					s.Denied(what, err, a.Secret)
				}
				return
			}
			for _, err := range results {
				s.Must(err)
			}
			if len(exported) != 7 {
				s.Errorf("the export is %v, want 7 nodes", exported)
			}
		})
	}
}

func TestConsulSurveyOfDeniedLines(t *testing.T) {
	t.Parallel()
	s := secured.New(t, secured.Shared(t, testserver.Consul))
	owner := withConsulData(s)
	s.LockAsHolder(owner, secured.Path)
	s.Must(fixture.ErrOf(owner.Mutex("/other").Lock(s.Ctx)))
	a := s.ConsulAccount(secured.ConsulSessionRule + aclRule(s, "key_prefix", "/_coord/lines/jobs/", "deny"))
	s.Denied("Locks", fixture.ErrOf(s.Connect(s.URLOf(a)).Locks(s.Ctx, "/")), a.Secret)
}

func TestConsulSwitchWithADeniedSubtree(t *testing.T) {
	t.Parallel()
	s := secured.New(t, secured.Shared(t, testserver.Consul))
	s.Must(withConsulData(s).Close())
	to := secured.New(s.TB, secured.Shared(s.TB, testserver.Consul))
	there := to.URLOf(to.NewAccount())
	whole, err := move.Parse(pair(s.URLOf(s.NewAccount()), there))
	s.Must(err)
	s.Must(whole.Start(s.Ctx, move.Options{}))

	a := s.ConsulAccount(secured.ConsulSessionRule + aclRule(s, "key_prefix", "/conf/foreign/", "deny") + aclRule(s, "key", "/conf/public", "read"))
	partial, err := move.Parse(pair(s.URLOf(a), there))
	s.Must(err)
	s.Denied("Switch", fixture.ErrOf(partial.Switch(s.Ctx, move.Options{})), a.Secret)
}

func TestConsulCacheTakesNoDenialForADeletion(t *testing.T) {
	t.Parallel()
	s := secured.New(t, secured.Shared(t, testserver.Consul))
	owner := withConsulData(s)
	a := s.ConsulAccount(secured.ConsulSessionRule + aclRule(s, "key", "/conf", "read") + aclRule(s, "key_prefix", "/_coord/", "read"))
	c, err := cache.Open(s.Ctx, s.Connect(s.URLOf(a)), "/conf")
	s.Must(err)
	defer c.Close()

	a.Limit(secured.NoAccess)
	s.Must(fixture.ErrOf(owner.Nodes().Set(s.Ctx, "/conf/public", nil)))
	s.Eventually("the cache to be turned away", func() bool { return strings.Contains(s.Told.String(), "turned away\" path=/conf") })
	if _, stale := c.Stale(); !stale {
		s.Error("the cache is not stale")
	}
	s.Must(fixture.ErrOf(c.Get("/conf/password")))
	s.KeptSecret(a.Secret)
}

func pair(from, to *url.URL) string { return from.String() + " to " + to.String() }
