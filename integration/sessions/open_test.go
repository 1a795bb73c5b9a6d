package sessions

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
)

// deadEnds returns an address that never answers, and one that resets connections.
func deadEnds(t *testing.T) (silent, refusing string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	fixture.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	proxy := fixture.Proxy(t, listener.Addr().String())
	proxy.Refuse()
	return listener.Addr().String(), proxy.Addr()
}

func TestOpenFailsClearlyOnEachBackend(t *testing.T) {
	t.Parallel()
	const secret = "hunter2"
	silent, refusing := deadEnds(t)
	for scheme, url := range map[string]string{
		"zk":     "zk://me:" + secret + "@HOSTS/app?",
		"etcd":   "etcd://me:" + secret + "@HOSTS/app?",
		"consul": "consul://HOSTS/app?token=" + secret + "&",
	} {
		for name, c := range map[string]struct {
			hosts, param string
			want         error
			named        string
		}{
			"silent":            {silent, "", coord.ErrUnavailable, silent},
			"refusing":          {refusing, "", coord.ErrUnavailable, refusing},
			"both":              {silent + ", " + refusing, "", coord.ErrUnavailable, silent + ", " + refusing},
			"unknown parameter": {silent, "&tokn=" + secret, coord.ErrInvalid, `"tokn"`},
		} {
			t.Run(scheme+"/"+name, func(t *testing.T) {
				t.Parallel()
				// This is short of the default timeout, so it ends an Open that ignores the URL's.
				ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
				defer cancel()
				_, err := coord.Open(ctx, strings.Replace(url, "HOSTS", c.hosts, 1)+"connect_timeout=300ms"+c.param)
				if ctx.Err() != nil || !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.named) || strings.Contains(err.Error(), secret) {
					t.Errorf("got %v, want %v in time, with %s and no secret", err, c.want, c.named)
				}
			})
		}
	}
}
