package kubernetes

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/testserver"
)

const flowControl = "/apis/flowcontrol.apiserver.k8s.io/v1/"

// applyManual creates the objects of a kind from the manual, with a scope in place of its Kubernetes namespace.
func (s *scene) applyManual(scope, kind, collection string) {
	page, err := os.ReadFile("../../docs/kubernetes.md")
	s.Must(err)
	object := regexp.MustCompile("(?s)apiVersion: \\S+\nkind: " + kind + "\n.*?\n(?:---|```)").FindString(string(page))
	object = strings.ReplaceAll(strings.TrimRight(object, "-`"), "billing", scope)
	request, err := http.NewRequestWithContext(s.Ctx, http.MethodPost, "https://"+s.Server.Addr()+collection+"?fieldValidation=Strict", strings.NewReader(object))
	s.Must(err)
	request.Header.Set("Content-Type", "application/yaml")
	response, err := s.clientWith(testserver.KubernetesAdminToken, passOn).Do(request)
	s.Must(err)
	defer response.Body.Close()
	if answer, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusCreated {
		s.Fatalf("the manual's %s is refused: %s", kind, answer)
	}
}

// levelName returns the name of the priority level that has a UID.
func (s *scene) levelName(uid string) string {
	var levels struct {
		Items []struct{ Metadata struct{ Name, UID string } }
	}
	s.Must(s.Server.API(s.Ctx, http.MethodGet, flowControl+"prioritylevelconfigurations", nil, &levels))
	for _, level := range levels.Items {
		if level.Metadata.UID == uid {
			return level.Metadata.Name
		}
	}
	return ""
}

const levelHeader = "X-Kubernetes-PF-PriorityLevel-UID"

// The manual says why its FlowSchema is needed, and why renewing by update would not do instead.
func TestLeaderElectionPriorityIsOnlyForKubeSystem(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	for _, c := range []struct{ scope, method, want string }{
		{testserver.Account, http.MethodPut, "workload-low"},
		{testserver.Account, http.MethodPatch, "workload-low"},
		{"kube-system", http.MethodPut, "leader-election"},
		{"kube-system", http.MethodPatch, "workload-high"},
	} {
		token, err := s.Server.KubernetesAccount(s.Ctx, c.scope, testserver.Namespace()[1:])
		s.Must(err)
		request, err := http.NewRequestWithContext(s.Ctx, c.method, "https://"+s.Server.Addr()+testserver.LeasesPath(c.scope)+"/none", http.NoBody)
		s.Must(err)
		response, err := s.clientWith(token, passOn).Do(request) // It gets its priority before it is denied.
		s.Must(err)
		s.Must(response.Body.Close())
		if got := s.levelName(response.Header.Get(levelHeader)); got != c.want {
			t.Errorf("a %s by an account in %s has the priority %q, want %q", c.method, c.scope, got, c.want)
		}
	}
}

func TestManualsFlowSchemaCoversRenewals(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	scope := s.Namespace[1:]
	token, err := s.Server.KubernetesAccount(s.Ctx, scope, "worker")
	s.Must(err)
	rbac := "/apis/rbac.authorization.k8s.io/v1/namespaces/" + scope
	s.applyManual(scope, "Role", rbac+"/roles")
	s.applyManual(scope, "RoleBinding", rbac+"/rolebindings")
	s.applyManual(scope, "PriorityLevelConfiguration", flowControl+"prioritylevelconfigurations")
	s.applyManual(scope, "FlowSchema", flowControl+"flowschemas")

	var level atomic.Pointer[string]
	level.Store(new(""))
	d := s.driverIn(scope, token, func(r *http.Request, send sender) (*http.Response, error) {
		response, err := send(r)
		if err == nil && response.StatusCode == http.StatusOK && r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "coord-session-") {
			level.Store(new(response.Header.Get(levelHeader)))
		}
		return response, err
	})
	s.Eventually("the Role to count", func() bool {
		session, err := coord.OpenDriver(s.Ctx, d, coord.WithSessionTimeout(6*time.Second))
		if err == nil {
			s.Cleanup(func() { _ = session.Close() })
		}
		return err == nil
	})
	s.Eventually("a renewal at the manual's level", func() bool { return s.levelName(*level.Load()) == "coord-"+scope })
}
