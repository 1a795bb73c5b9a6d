package address

import (
	"crypto/tls"
	"crypto/x509"
)

// TLS reads the tls parameters. Any of them turns TLS on; with none it returns nil.
func (p *Params) TLS() *tls.Config {
	_, explicit := p.Values["tls"]
	on := p.Bool("tls")
	ca, cert, key := p.File("tls_ca_file"), p.File("tls_cert_file"), p.File("tls_key_file")
	cfg := &tls.Config{ServerName: p.Text("tls_server_name"), MinVersion: tls.VersionTLS12}

	detailed := ca != nil || cert != nil || key != nil || cfg.ServerName != ""
	if explicit && !on && detailed {
		p.Fail("tls", "is false, but other tls parameters are given")
	}
	if !on && !detailed {
		return nil
	}
	if ca != nil {
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(ca) {
			p.Fail("tls_ca_file", "names a file with no PEM certificate")
		}
	}
	if cert != nil || key != nil {
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			p.Fail("tls_cert_file", `and "tls_key_file" must name a PEM certificate and its key: `+err.Error())
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	return cfg
}
