package testserver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
)

// KubernetesAdminToken may do anything on an API server.
const KubernetesAdminToken = "token-of-the-administrator"

// kubernetesClaim keeps other processes from sweeping the credentials away until this one ends.
var kubernetesClaim *portBlock

// kubernetesCredentials are the same for every server of a process, so that [Kind.URL] knows them.
var kubernetesCredentials = sync.OnceValues(func() (c Credentials, err error) {
	if kubernetesClaim, err = claimPorts(); err != nil {
		return c, err
	}
	dir, err := kubernetesClaim.makeDir(false)
	if err != nil {
		return c, err
	}
	c, err = NewCredentials(dir)
	c.User, c.Password = "", ""
	return c, err
})

type kubernetes struct{ binary string }

func (kubernetes) route(*Member, *peerNetwork) error { return errors.ErrUnsupported }

func (k kubernetes) command(m *Member) (*exec.Cmd, error) {
	s, c := m.server, m.server.credentials
	args := []string{
		"--etcd-servers=http://" + strings.Join(s.behind.Addrs(), ",http://"),
		"--bind-address=" + loopback, "--advertise-address=" + loopback, fmt.Sprint("--secure-port=", m.clientPort),
		"--tls-cert-file=" + c.CertFile, "--tls-private-key-file=" + c.KeyFile,
		"--token-auth-file=" + m.file("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-key-file=" + c.CertFile, "--service-account-signing-key-file=" + c.KeyFile, "--service-account-issuer=coord-test",
		"--service-cluster-ip-range=10.0.0.0/24", "--endpoint-reconciler-type=none", "--profiling=false",
	}
	cmd := exec.Command(k.binary, append(args, s.options.Args...)...)
	cmd.Env = []string{"GOGC=400"}
	return cmd, errors.Join(
		writeLines(m.file("tokens.csv"), KubernetesAdminToken+",admin,admin,system:masters", c.Token+","+Account+","+Account),
		writeLines(m.file("kubeconfig"),
			"apiVersion: v1", "kind: Config", "current-context: test",
			fmt.Sprintf("clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]", "https://"+m.Addr(), c.CAFile),
			fmt.Sprintf("users: [{name: admin, user: {token: %q}}]", KubernetesAdminToken),
			"contexts: [{name: test, context: {cluster: test, user: admin}}]"),
	)
}

// Kubeconfig returns the file by which a program such as [KubeScheduler] reaches the first member as administrator.
func (s *Server) Kubeconfig() string { return s.members[0].file("kubeconfig") }

func (kubernetes) probe(ctx context.Context, m *Member) (bool, error) {
	return true, m.request(ctx, KubernetesAdminToken, http.MethodGet, "/readyz", nil, nil)
}

func (kubernetes) secure(ctx context.Context, s *Server) error {
	if err := s.KubernetesNamespace(ctx, Account); err != nil {
		return err
	}
	return s.grant(ctx, Account, subject{"User", Account}, s.credentials.Token, LeastVerbs())
}
