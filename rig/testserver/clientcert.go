package testserver

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// A ClientCertificate names [Account], and has an authority to itself. All three are PEM.
type ClientCertificate struct{ CA, Cert, Key []byte }

// NewClientCertificate makes one for [Server.DemandCertificate].
func NewClientCertificate() (ClientCertificate, error) {
	ca, err := issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "coord test clients " + rand.Text()},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return ClientCertificate{}, err
	}
	leaf, err := issue(&x509.Certificate{Subject: pkix.Name{CommonName: Account}}, ca)
	if err != nil {
		return ClientCertificate{}, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(leaf.PrivateKey)
	return ClientCertificate{certificatePEM(ca), certificatePEM(leaf), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})}, err
}

// DemandCertificate makes a secure PostgreSQL ask [Account] for c, until its next start.
// The method is one of pg_hba.conf: "cert", or "scram-sha-256 clientcert=verify-full".
func (s *Server) DemandCertificate(ctx context.Context, c ClientCertificate, method string) error {
	m := s.primary()
	err := errors.Join(
		os.WriteFile(m.file("clients.pem"), c.CA, 0o644),
		writeLines(m.file("hba.conf"), "hostssl all "+Account+" 127.0.0.1/32 "+method, "hostssl all all 127.0.0.1/32 scram-sha-256"),
		s.SQL(ctx, superuser, fmt.Sprintf("ALTER SYSTEM SET ssl_ca_file = '%s'", m.file("clients.pem"))),
	)
	if err != nil {
		return err
	}
	return s.ReloadPostgres()
}

// ReloadPostgres makes the primary read its configuration and its certificates again, and waits until it has.
func (s *Server) ReloadPostgres() error {
	m, asked := s.primary(), time.Now()
	m.mu.Lock()
	err := m.process.Signal(syscall.SIGHUP)
	m.mu.Unlock()
	if err != nil {
		return err
	}
	return await(func(ctx context.Context) error {
		var loaded time.Time
		err := m.scan(ctx, superuser, "SELECT pg_conf_load_time()", &loaded)
		if err == nil && loaded.Before(asked) {
			err = errors.New("the configuration is still the old one")
		}
		return err
	})
}
