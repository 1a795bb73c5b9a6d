package security

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/subtree"
	"github.com/coord/coord/move"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// keyRule returns a rule of Consul's for a key or a prefix in the namespace.
func (s scene) keyRule(kind, path, policy string) string {
	return fmt.Sprintf("%s %q { policy = %q }\n", kind, s.Namespace[1:]+path, policy)
}

// withConsulData makes /conf/public, /conf/secret/key and /conf/password, and as
// another client would, /conf/foreign/key.
func (s scene) withConsulData() coord.Session {
	owner := s.open(s.url(s.newAccount()))
	for _, path := range []string{"/conf/public", "/conf/secret/key", "/conf/password"} {
		s.Must(fixture.ErrOf(owner.Nodes().Create(s.Ctx, path, []byte("v"), coord.CreateParents)))
	}
	admin, err := s.Server.ConsulClient()
	s.Must(err)
	s.Must(fixture.ErrOf(admin.KV().Put(&api.KVPair{Key: s.Namespace[1:] + "/conf/foreign/key"}, nil)))
	return owner
}

var onlyConsul = []testserver.Kind{testserver.Consul}

func TestConsulListingIsWholeOrDenied(t *testing.T) {
	for name, c := range map[string]struct {
		base               access
		kind, path, policy string
	}{
		"a writer is denied a subtree":                 {readWrite, "key_prefix", "/conf/secret", "deny"},
		"a writer is denied another client's subtree":  {readWrite, "key_prefix", "/conf/foreign/", "deny"},
		"a writer is denied one key":                   {readWrite, "key", "/conf/password", "deny"},
		"a writer is denied all that is listed":        {readWrite, "key_prefix", "/conf/", "deny"},
		"a reader is denied a subtree":                 {readOnly, "key_prefix", "/conf/secret", "deny"},
		"a reader is denied the children of a node":    {readOnly, "key_prefix", "/conf/secret/", "deny"},
		"a reader is denied all that is listed":        {readOnly, "key_prefix", "/conf/", "deny"},
		"a reader is denied something else":            {readOnly, "key_prefix", "/other/", "deny"},
		"a writer is denied something else":            {readWrite, "key_prefix", "/other/", "deny"},
		"a writer may only read a part of the listing": {readWrite, "key_prefix", "/conf/secret", "read"},
	} {
		t.Run(name, func(t *testing.T) {
			on(t, onlyConsul, func(s scene) {
				s.withConsulData()
				a := s.consulAccount(consulSessionRule + s.keyRule(c.kind, c.path, c.policy))
				a.limit(c.base)
				session := s.open(s.url(a))
				exported, _, exportErr := subtree.Export(s.Ctx, session, "/conf", subtree.Snapshot)
				results := map[string]error{
					"Export":   exportErr,
					"Children": fixture.ErrOf(session.Nodes().Children(s.Ctx, "/conf")),
					"Locks":    fixture.ErrOf(session.Locks(s.Ctx, "/conf")),
				}
				if c.policy == "deny" && strings.HasPrefix(c.path, "/conf") {
					results["DeleteTree"] = session.Nodes().DeleteTree(s.Ctx, "/conf")
					for what, err := range results {
						s.denied(what, err, a.secret)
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
		})
	}
}

func TestConsulSurveyOfDeniedLines(t *testing.T) {
	on(t, onlyConsul, func(s scene) {
		owner := s.withConsulData()
		s.lock(owner)
		s.Must(fixture.ErrOf(owner.Mutex("/other").Lock(s.Ctx)))
		a := s.consulAccount(consulSessionRule + s.keyRule("key_prefix", "/_coord/lines/jobs/", "deny"))
		s.denied("Locks", fixture.ErrOf(s.open(s.url(a)).Locks(s.Ctx, "/")), a.secret)
	})
}

func TestConsulSwitchWithADeniedSubtree(t *testing.T) {
	on(t, onlyConsul, func(s scene) {
		s.Must(s.withConsulData().Close())
		to := newScene(s.TB, testserver.Consul)
		there := to.url(to.newAccount())
		whole, err := move.Parse(pair(s.url(s.newAccount()), there))
		s.Must(err)
		s.Must(whole.Start(s.Ctx, move.Options{}))

		a := s.consulAccount(consulSessionRule + s.keyRule("key_prefix", "/conf/foreign/", "deny") + s.keyRule("key", "/conf/public", "read"))
		partial, err := move.Parse(pair(s.url(a), there))
		s.Must(err)
		s.denied("Switch", fixture.ErrOf(partial.Switch(s.Ctx, move.Options{})), a.secret)
	})
}

func TestConsulCacheTakesNoDenialForADeletion(t *testing.T) {
	on(t, onlyConsul, func(s scene) {
		owner := s.withConsulData()
		a := s.consulAccount(consulSessionRule + s.keyRule("key", "/conf", "read") + s.keyRule("key_prefix", "/_coord/", "read"))
		c, err := cache.Open(s.Ctx, s.open(s.url(a)), "/conf")
		s.Must(err)
		defer c.Close()

		a.limit(noAccess)
		s.Must(fixture.ErrOf(owner.Nodes().Set(s.Ctx, "/conf/public", nil)))
		s.Eventually("the cache to be turned away", func() bool { return strings.Contains(s.told.String(), "turned away\" path=/conf") })
		if _, stale := c.Stale(); !stale {
			s.Error("the cache is not stale")
		}
		s.Must(fixture.ErrOf(c.Get("/conf/password")))
		s.keptSecret(a.secret)
	})
}
