package address

import (
	"cmp"
	"crypto/tls"

	"github.com/coord/coord/internal/kit/secret"
)

// TLS reads the tls parameters. Any of them turns TLS on; with none it returns nil. The
// function updates a configuration from the files.
func (p *Params) TLS() (*tls.Config, func(*tls.Config)) {
	_, explicit := p.Values["tls"]
	on := p.Bool("tls")
	files := secret.TLSFiles{CA: p.File("tls_ca_file"), Cert: p.File("tls_cert_file"), Key: p.File("tls_key_file")}
	cfg := &tls.Config{ServerName: p.Text("tls_server_name"), MinVersion: tls.VersionTLS12}

	detailed := cmp.Or(files.CA.Path, files.Cert.Path, files.Key.Path, cfg.ServerName) != ""
	if explicit && !on && detailed {
		p.Fail("tls", "is false, but other tls parameters are given")
	}
	if !on && !detailed {
		return nil, nil
	}
	reread, err := files.Load()
	if err != nil {
		p.Err = cmp.Or(p.Err, err)
		return nil, nil
	}
	reread(cfg)
	return cfg, reread
}
