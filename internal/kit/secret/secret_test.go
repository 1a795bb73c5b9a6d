package secret_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/secret"
	"github.com/coord/coord/rig/testserver"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, file secret.File, content string) secret.File {
	t.Helper()
	if file.Path == "" {
		file = secret.Param("file", filepath.Join(t.TempDir(), "file"))
	}
	if err := os.WriteFile(file.Path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestAPasswordFollowsItsFile(t *testing.T) {
	file := write(t, secret.File{}, "one\n")
	t.Chdir(filepath.Dir(file.Path))
	current := must(secret.Param("file", "file").Password())
	t.Chdir(t.TempDir())
	want(t, "at first", current(), "one")
	write(t, file, "")
	want(t, "while the file is being written", current(), "one")
	write(t, file, " two\r\n")
	want(t, "afterwards", current(), " two")
	want(t, "removing", os.Remove(file.Path), nil)
	want(t, "with no file", current(), " two")
}

func TestACertificateChangesOnlyWithItsKey(t *testing.T) {
	old, fresh := must(testserver.NewCredentials(t.TempDir())), must(testserver.NewCredentials(t.TempDir()))
	files := secret.TLSFiles{CA: secret.Param("ca", old.CAFile), Cert: secret.Param("cert", old.CertFile), Key: secret.Param("key", old.KeyFile)}
	apply := must(files.Load())
	check := func(when string, authority, certificate testserver.Credentials) {
		t.Helper()
		var cfg tls.Config
		apply(&cfg)
		want(t, "the authority "+when, cfg.RootCAs.Equal(authority.TLSConfig().RootCAs), true)
		want(t, "the certificate "+when, bytes.Equal(cfg.Certificates[0].Certificate[0], certificate.TLSConfig().Certificates[0].Certificate[0]), true)
	}
	write(t, files.CA, "-----BEGIN CERT")
	write(t, files.Cert, string(must(os.ReadFile(fresh.CertFile))))
	check("midway", old, old)
	write(t, files.CA, string(must(os.ReadFile(fresh.CAFile))))
	write(t, files.Key, string(must(os.ReadFile(fresh.KeyFile))))
	check("afterwards", fresh, fresh)
}

func TestABundleThatIsCutShortCountsAsUnchanged(t *testing.T) {
	var bundle string
	for range 2 {
		bundle += string(must(os.ReadFile(must(testserver.NewCredentials(t.TempDir())).CAFile)))
	}
	file := write(t, secret.File{}, bundle)
	apply := must(secret.TLSFiles{CA: file}.Load())
	var before, midway tls.Config
	apply(&before)
	write(t, file, bundle[:len(bundle)-100])
	apply(&midway)
	want(t, "both authorities are trusted", midway.RootCAs.Equal(before.RootCAs), true)
}

func TestABearerFollowsItsFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := write(t, secret.File{}, "\ufeff one\n")
		b := must(secret.NewBearer("", file, nil))
		defer b.Close()
		want(t, "at first", must(b.Current(t.Context())), "one")
		want(t, "replaced while unchanged", b.Replaced(t.Context(), "one"), false)
		write(t, file, "two")
		want(t, "replaced at once", b.Replaced(t.Context(), "one"), true)
		want(t, "after a denial", must(b.Current(t.Context())), "two")

		write(t, file, "three")
		time.Sleep(time.Second)
		must(b.Current(t.Context()))
		synctest.Wait()
		want(t, "with no denial", must(b.Current(t.Context())), "three")
	})
}

func TestABearerSparesItsFunctionAndNeverWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		b := must(secret.NewBearer("", secret.File{}, func(ctx context.Context) (string, error) {
			switch n := calls.Add(1); {
			case n == 1:
				return "", errors.New("not yet")
			case n <= 6:
				return "token2", nil
			case n == 7:
				return "token3", nil
			default:
				<-ctx.Done()
				return "", ctx.Err()
			}
		}))
		defer b.Close()
		_, err := b.Current(t.Context())
		want(t, "the function's failure may pass", errors.Is(err, driver.ErrUnavailable), true)
		want(t, "the first token", must(b.Current(t.Context())), "token2")
		for began := time.Now(); time.Since(began) < time.Second; {
			want(t, "replaced while unchanged", b.Replaced(t.Context(), "token2"), false)
		}
		want(t, "calls in a second of denials", calls.Load()-2, 4)
		time.Sleep(time.Second)
		want(t, "replaced", b.Replaced(t.Context(), "token2"), true)

		time.Sleep(time.Minute)
		start := time.Now()
		want(t, "the token while the function hangs", must(b.Current(t.Context())), "token3")
		want(t, "the wait", time.Since(start), 0)
	})
}

func FuzzToken(f *testing.F) {
	for _, text := range []string{"plain", "\ufeff padded \r\n", "two\nlines", " "} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		b, err := secret.NewBearer(text, secret.File{}, nil)
		if err != nil {
			return
		}
		defer b.Close()
		if token := must(b.Current(t.Context())); !strings.Contains(text, token) || strings.ContainsAny(token, "\r\n\x00") {
			t.Errorf("%q gives the token %q", text, token)
		}
	})
}
