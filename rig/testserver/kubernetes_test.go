package testserver

import (
	"net/http"
	"testing"
)

func TestKubernetesAccountsHaveOnlyTheirRoles(t *testing.T) {
	t.Parallel()
	s := New(t, Kubernetes, Options{})
	reader, err := s.KubernetesAccount(t.Context(), "other", "reader", "list")
	check(t, err)
	m, session := s.Members()[0], s.Credentials().Token
	lease := object{"metadata": object{"name": "lease"}}
	check(t, m.request(t.Context(), session, http.MethodPost, LeasesPath(Account), lease, nil))
	check(t, m.request(t.Context(), reader, http.MethodGet, LeasesPath("other"), nil, nil))
	for _, err := range []error{
		m.request(t.Context(), session, http.MethodGet, LeasesPath("other"), nil, nil),
		m.request(t.Context(), session, http.MethodPut, LeasesPath(Account)+"/lease", lease, nil),
		m.request(t.Context(), reader, http.MethodPost, LeasesPath("other"), lease, nil),
	} {
		if !refusedWith(err, http.StatusForbidden) {
			t.Errorf("got the error %v, want a refusal", err)
		}
	}
}
