package testserver

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
)

// A KubernetesIssue is a new authority, and a certificate from it with its key, all in PEM.
// The certificate serves a client as the user [Account], and a server as localhost.
type KubernetesIssue struct{ CA, Cert, Key []byte }

// NewKubernetesIssue makes one that no server knows yet.
func NewKubernetesIssue() (KubernetesIssue, error) {
	ca, err := issue(&x509.Certificate{Subject: pkix.Name{CommonName: "rotating authority"}, IsCA: true, BasicConstraintsValid: true}, nil)
	if err != nil {
		return KubernetesIssue{}, err
	}
	leaf, err := issue(&x509.Certificate{Subject: pkix.Name{CommonName: Account}, DNSNames: []string{"localhost"}}, ca)
	if err != nil {
		return KubernetesIssue{}, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(leaf.PrivateKey)
	return KubernetesIssue{certificatePEM(ca), certificatePEM(leaf), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})}, err
}
