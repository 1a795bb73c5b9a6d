package kubernetes

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// The tests share one API server, on which a request costs far more than on the other backends.
// With more of them at once, its answers would take longer than the tests' short timeouts.
func TestMain(m *testing.M) { fixture.MainWithAtMost(m, 5) }

// brief is the timeout of a session that is meant to expire, and lasting that of one which
// must not, and which does not tidy up while a test lasts.
const (
	brief   = "session_timeout=4s"
	lasting = "session_timeout=10m"
)

// A scene is a fixture with a Kubernetes namespace, and the token of an account in it.
type scene struct {
	*fixture.Fixture
	scope, token string
}

// newScene is in the Kubernetes namespace of the rig's operator and schedulers.
func newScene(t *testing.T, server *testserver.Server) *scene {
	return &scene{fixture.New(t, server, time.Minute), testserver.Account, server.Credentials().Token}
}

// apart gives the scene a Kubernetes namespace of its own, so that no other test's session reaps for it.
func (s *scene) apart() *scene {
	s.scope = s.Namespace[1:]
	s.token = s.account("sessions")
	return s
}

func (s *scene) account(name string) (token string) {
	token, err := s.Server.KubernetesAccount(s.Ctx, s.scope, name, testserver.LeastVerbs()...)
	s.Must(err)
	return token
}

func (s *scene) urlAt(addr, namespace string, params ...string) string {
	if !strings.Contains(strings.Join(params, "&"), "token_file=") {
		params = append(params, "token="+s.token)
	}
	return strings.Replace(s.Server.URLAt([]string{addr}, namespace, params...), addr+"/"+testserver.Account, addr+"/"+s.scope, 1)
}

func (s *scene) open(params ...string) coord.Session {
	s.Helper()
	return s.OpenURL(s.urlAt(s.Server.Addr(), "", params...))
}

// openMortal returns a session that lasts until crash cuts it off for good.
func (s *scene) openMortal(params ...string) (_ coord.Session, crash func()) {
	s.Helper()
	proxy := fixture.Proxy(s, s.Server.Addr())
	session := s.OpenURL(s.urlAt(proxy.Addr(), "", append(params, brief)...))
	s.Cleanup(proxy.Heal) // Close would wait for an answer.
	return session, func() { proxy.Drop(faultproxy.Both) }
}

func (s *scene) objects() int {
	names, err := s.Server.LeaseNames(s.Ctx, s.scope)
	s.Must(err)
	return len(names)
}

// awaitLongDead allows for a renewal whose answer was lost, which may have been stamped up to a period later.
func (s *scene) awaitLongDead(dead coord.Session, hold coord.Hold) {
	s.Eventually("the holder to be long dead", func() bool { return hold.Err() != nil && time.Since(hold.Deadline()) > dead.Timeout()/2 })
}

// accountWith makes an account in the sessions' Kubernetes namespace, and returns its name and token.
func (s *scene) accountWith(verbs ...string) (name, token string) {
	s.Helper()
	name = testserver.Namespace()[1:]
	token, err := s.Server.KubernetesAccount(s.Ctx, testserver.Account, name, verbs...)
	s.Must(err)
	return name, token
}

// lineURL is where the API has the object of a line.
func (s *scene) lineURL(path string) string {
	return testserver.LeasesPath(testserver.Account) + "/" + testserver.LineName(s.Namespace, path)
}

func (s *scene) annotate(path, key, value string) {
	s.Helper()
	patch := map[string]map[string]map[string]string{"metadata": {"annotations": {key: value}}}
	s.Must(s.Server.API(s.Ctx, http.MethodPatch, s.lineURL(path), patch, nil))
}
