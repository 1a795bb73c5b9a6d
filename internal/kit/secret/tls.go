package secret

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
)

// TLSFiles are PEM files: the authorities to trust, and a client's certificate and its key.
type TLSFiles struct{ CA, Cert, Key File }

// Load returns a function that gives a configuration the RootCAs and Certificates that
// are in the files at the time. It leaves a field alone if that has no file. A
// certificate and its key change together, once they match.
func (f TLSFiles) Load() (func(*tls.Config), error) {
	var (
		roots       func() *x509.CertPool
		certificate func() tls.Certificate
		err         error
	)
	if f.CA.Path != "" {
		if roots, err = f.CA.authorities(); err != nil {
			return nil, err
		}
	}
	if f.Cert.Path != "" || f.Key.Path != "" {
		if certificate, err = f.keyPair(); err != nil {
			return nil, err
		}
	}
	return func(cfg *tls.Config) {
		if roots != nil {
			cfg.RootCAs = roots()
		}
		if certificate != nil {
			cfg.Certificates = []tls.Certificate{certificate()}
		}
	}, nil
}

func (f File) authorities() (func() *x509.CertPool, error) {
	read := f.pemReader()
	var parsed []byte // A large bundle takes milliseconds to parse, and seldom changes.
	var pool *x509.CertPool
	return lastGood(func() (*x509.CertPool, error) {
		pem, err := read()
		if err != nil || bytes.Equal(pem, parsed) {
			return pool, err
		}
		fresh := x509.NewCertPool()
		if !fresh.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s names a file with no PEM certificate", f.NamedBy)
		}
		parsed, pool = pem, fresh
		return pool, nil
	})
}

func (f TLSFiles) keyPair() (func() tls.Certificate, error) {
	readCert, readKey := f.Cert.pemReader(), f.Key.pemReader()
	return lastGood(func() (pair tls.Certificate, _ error) {
		cert, err := readCert()
		if err != nil {
			return pair, err
		}
		key, err := readKey()
		if err != nil {
			return pair, err
		}
		if pair, err = tls.X509KeyPair(cert, key); err != nil {
			return pair, fmt.Errorf("%s and %s must name a PEM certificate and its key: %w", f.Cert.NamedBy, f.Key.NamedBy, err)
		}
		return pair, nil
	})
}

// pemReader reads nothing if there is no file.
func (f File) pemReader() func() ([]byte, error) {
	read, first := f.reader(maxPEMFile), true
	return func() ([]byte, error) {
		if f.Path == "" {
			return nil, nil
		}
		content, err := read()
		if !first && isCutShort(content) {
			return nil, fmt.Errorf("%s names a file that is half written", f.NamedBy)
		}
		first = false
		return withoutMark(content), err
	}
}

// isCutShort reports whether the last block has no end. The parsers would take the
// blocks before it, and so drop an authority or an intermediate certificate.
func isCutShort(pem []byte) bool {
	return bytes.LastIndex(pem, []byte("-----BEGIN")) > bytes.LastIndex(pem, []byte("-----END"))
}
