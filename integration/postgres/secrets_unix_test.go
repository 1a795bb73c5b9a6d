//go:build unix

package postgres

import (
	"os"
	"syscall"
	"testing"

	"github.com/coord/coord"
)

func TestAPipeIsReadOnce(t *testing.T) {
	t.Parallel()
	v := newVault(t, byPasswordAndCertificate)
	v.Must(syscall.Mkfifo(v.file("pipe"), 0o600))
	v.Go(func() { _ = os.WriteFile(v.file("pipe"), []byte("*:*:*:*:"+*v.password.Load()), 0o600) }) // Open fails if this does.
	hold := v.Lock(v.open("passfile=~/pipe&"+sslFiles), "/job")
	v.endConnections("true")
	v.Must(hold.Release())

	v.wantRefusal(v.url(v.Server.Addr(), "sslcert=~/.postgresql/postgresql.crt&sslkey=~/pipe"), coord.ErrInvalid, "sslkey", "regular file")
}
