package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Credentials give access to a secure server: an administrator's, but on PostgreSQL
// and Kubernetes that of the sessions' account.
type Credentials struct {
	// PEM files. The certificate serves both clients and servers, is valid for
	// 127.0.0.1 and localhost, and has no common name for etcd to take as a user.
	CAFile, CertFile, KeyFile string
	// User and Password are for ZooKeeper, etcd and PostgreSQL.
	User, Password string
	// Token is Consul's management token, or the sessions' on Kubernetes.
	Token string

	bundleFile string // key and certificate together, as ZooKeeper wants them
	tls        *tls.Config
	etcdRoot   *tls.Config // with a certificate that names the user
}

// Credentials returns the zero value unless the server is secure.
func (s *Server) Credentials() Credentials { return s.credentials }

// TLSConfig returns a client's configuration, or nil for the zero value.
func (c Credentials) TLSConfig() *tls.Config { return c.tls.Clone() }

func (s *Server) newCredentials() (Credentials, error) {
	switch {
	case s.kind == Kubernetes:
		return kubernetesCredentials()
	case !s.options.Secure:
		return Credentials{}, nil
	case s.kind == PgBouncer:
		return s.behind.credentials, nil
	}
	c, err := NewCredentials(s.dir)
	if s.kind == Postgres {
		c.User, c.Password, c.Token = Account, PostgresPassword, ""
	}
	return c, err
}

// Reissue replaces a secure server's authority and certificate, in the same files. The
// password and the token stay. Restart the server, or make it read its files again.
//
// Kubernetes servers start out with shared files, so the first call gives one new paths.
func (s *Server) Reissue() error {
	c, err := NewCredentials(s.dir)
	c.User, c.Password, c.Token = s.credentials.User, s.credentials.Password, s.credentials.Token
	s.credentials = c
	return err
}

// NewCredentials makes new secrets and a new certificate authority, with files in dir.
func NewCredentials(dir string) (Credentials, error) {
	ca, err := issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "coord test authority"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return Credentials{}, err
	}
	leaf, err := issue(&x509.Certificate{
		Subject:     pkix.Name{Organization: []string{"coord tests"}},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.ParseIP(loopback)},
	}, ca)
	if err != nil {
		return Credentials{}, err
	}
	const user = "root"
	named, err := issue(&x509.Certificate{Subject: pkix.Name{CommonName: user}}, ca)
	if err != nil {
		return Credentials{}, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(leaf.PrivateKey)
	if err != nil {
		return Credentials{}, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	c := Credentials{
		CAFile:     filepath.Join(dir, "ca.pem"),
		CertFile:   filepath.Join(dir, "cert.pem"),
		KeyFile:    filepath.Join(dir, "key.pem"),
		User:       user,
		Password:   rand.Text(),
		Token:      rand.Text(),
		bundleFile: filepath.Join(dir, "bundle.pem"),
		tls:        &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{*leaf}, MinVersion: tls.VersionTLS12},
		etcdRoot:   &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{*named}, MinVersion: tls.VersionTLS12},
	}
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	return c, errors.Join(
		os.WriteFile(c.CAFile, certificatePEM(ca), 0o600),
		os.WriteFile(c.CertFile, certificatePEM(leaf), 0o600),
		os.WriteFile(c.KeyFile, keyPEM, 0o600),
		os.WriteFile(c.bundleFile, slices.Concat(keyPEM, certificatePEM(leaf)), 0o600),
	)
}

// issue makes a key and its certificate, which signs itself if there is no issuer.
func issue(template *x509.Certificate, issuer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

func certificatePEM(c *tls.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Leaf.Raw})
}
