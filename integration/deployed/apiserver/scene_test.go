package apiserver

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

type scene struct{ *fixture.Fixture }

func newScene(t *testing.T) scene {
	t.Parallel()
	return scene{fixture.New(t, testserver.Shared(t, testserver.Kubernetes), time.Minute)}
}

func (s scene) lock(session coord.Session, path string) coord.Hold {
	s.Helper()
	hold, err := session.Mutex(path).Lock(s.Ctx)
	s.Must(err)
	return hold
}

// wantErr also requires that the error says each of the phrases.
func (s scene) wantErr(err, target error, phrases ...string) {
	s.Helper()
	s.WantErr(err, target)
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			s.Errorf("the error %q does not say %q", err, phrase)
		}
	}
}

// account makes one in the sessions' Kubernetes namespace, and returns its name and token.
func (s scene) account(verbs ...string) (name, token string) {
	s.Helper()
	name = testserver.Namespace()[1:]
	token, err := s.Server.KubernetesAccount(s.Ctx, testserver.Account, name, verbs...)
	s.Must(err)
	return name, token
}

// lineURL is where the API has the object of a line.
func (s scene) lineURL(path string) string {
	return testserver.LeasesPath(testserver.Account) + "/" + testserver.LineName(s.Namespace, path)
}

func (s scene) annotate(path, key, value string) {
	s.Helper()
	patch := map[string]map[string]map[string]string{"metadata": {"annotations": {key: value}}}
	s.Must(s.Server.API(s.Ctx, http.MethodPatch, s.lineURL(path), patch, nil))
}
