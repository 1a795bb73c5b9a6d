package testserver

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

const (
	leaseGroup = "coordination.k8s.io"
	rbacGroup  = "rbac.authorization.k8s.io"
)

// An APIError is an API server's refusal.
type APIError struct {
	Code int
	Body string
}

func (e *APIError) Error() string { return fmt.Sprintf("status %d: %s", e.Code, e.Body) }

func refusedWith(err error, code int) bool {
	refusal, ok := errors.AsType[*APIError](err)
	return ok && refusal.Code == code
}

// LeasesPath returns the API's path to the Lease objects of a Kubernetes namespace.
func LeasesPath(namespace string) string {
	return "/apis/" + leaseGroup + "/v1/namespaces/" + namespace + "/leases"
}

// API makes a request of Kubernetes as administrator. The body and the reply are JSON, and
// either may be nil. A PATCH is a merge patch. A refusal is an [APIError].
func (s *Server) API(ctx context.Context, method, path string, body, reply any) error {
	return append(s.connected(), s.members[0])[0].request(ctx, KubernetesAdminToken, method, path, body, reply)
}

func (m *Member) request(ctx context.Context, token, method, path string, body, reply any) (err error) {
	var payload []byte
	if body != nil {
		if payload, err = json.Marshal(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, "https://"+m.Addr()+path, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: m.server.credentials.TLSConfig(), DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if payload, err = io.ReadAll(response.Body); err != nil {
		return err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %w", method, path, &APIError{response.StatusCode, string(payload)})
	}
	if reply == nil {
		return nil
	}
	return json.Unmarshal(payload, reply)
}

// An object is a JSON object, as far as a request needs one.
type object = map[string]any

// A subject is whom a Role is bound to.
type subject struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// KubernetesNamespace makes a Kubernetes namespace, unless it is there.
func (s *Server) KubernetesNamespace(ctx context.Context, name string) error {
	err := s.API(ctx, http.MethodPost, "/api/v1/namespaces", object{"metadata": object{"name": name}}, nil)
	if refusedWith(err, http.StatusConflict) {
		return nil
	}
	return err
}

// KubernetesAccount makes a service account that has only the verbs on the Lease objects
// of a Kubernetes namespace, and that namespace if need be. It returns the account's token.
// Deleting the account of that name makes the token void.
func (s *Server) KubernetesAccount(ctx context.Context, namespace, name string, verbs ...string) (token string, err error) {
	if err := s.KubernetesNamespace(ctx, namespace); err != nil {
		return "", err
	}
	accounts := "/api/v1/namespaces/" + namespace + "/serviceaccounts"
	if err := s.API(ctx, http.MethodPost, accounts, object{"metadata": object{"name": name}}, nil); err != nil {
		return "", err
	}
	var issued struct{ Status struct{ Token string } }
	if err := s.API(ctx, http.MethodPost, accounts+"/"+name+"/token", object{}, &issued); err != nil {
		return "", err
	}
	return issued.Status.Token, s.grant(ctx, namespace, subject{"ServiceAccount", name}, issued.Status.Token, verbs)
}

// grant binds a Role of the subject's name, and waits until every member honours it.
func (s *Server) grant(ctx context.Context, namespace string, to subject, token string, verbs []string) error {
	if len(verbs) == 0 {
		return nil
	}
	rbac, metadata := "/apis/"+rbacGroup+"/v1/namespaces/"+namespace, object{"name": to.Name}
	role := object{"metadata": metadata, "rules": []object{{"apiGroups": []string{leaseGroup}, "resources": []string{"leases"}, "verbs": verbs}}}
	binding := object{"metadata": metadata, "subjects": []subject{to}, "roleRef": object{"apiGroup": rbacGroup, "kind": "Role", "name": to.Name}}
	if err := errors.Join(s.API(ctx, http.MethodPost, rbac+"/roles", role, nil), s.API(ctx, http.MethodPost, rbac+"/rolebindings", binding, nil)); err != nil {
		return err
	}
	question := object{"spec": object{"resourceAttributes": object{"namespace": namespace, "group": leaseGroup, "resource": "leases", "verb": verbs[0]}}}
	return await(func(ctx context.Context) error {
		for _, m := range s.connected() {
			var answer struct{ Status struct{ Allowed bool } }
			if err := m.request(ctx, token, http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", question, &answer); err != nil || !answer.Status.Allowed {
				return errors.Join(fmt.Errorf("%s does not honour the Role yet", m), err)
			}
		}
		return nil
	})
}

// LeaseNames lists the Lease objects of a Kubernetes namespace.
func (s *Server) LeaseNames(ctx context.Context, namespace string) (names []string, err error) {
	var leases struct{ Items []storedLine }
	err = s.API(ctx, http.MethodGet, LeasesPath(namespace), nil, &leases)
	for _, lease := range leases.Items {
		names = append(names, lease.Metadata.Name)
	}
	return names, err
}

// LeastVerbs returns those that the backend's page asks for.
func LeastVerbs() []string { return []string{"get", "list", "watch", "create", "patch", "delete"} }
