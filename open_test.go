package coord_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/driver"
)

const secret = "hunter2"

// probe is a backend that no server stands behind. It gives its configuration
// back as the error of connecting.
type probe struct{ cfg driver.Config }

// failures has the hosts that fail in another way.
var failures = map[string]error{
	"denies":      driver.ErrDenied,
	"hangs-up":    io.EOF,
	"is-down":     errors.New("dial tcp: connection refused"),
	"is-electing": errors.New("no cluster leader"),
}

func init() { driver.Register("probe", probe{}) }

func (probe) Connect(cfg driver.Config) (driver.Conn, error) { return probe{cfg}, cfg.CheckParams() }
func (probe) Close() error                                   { return nil }

func (p probe) OpenLease(context.Context, func(error)) (driver.Lease, error) {
	c := p.cfg
	if err := failures[strings.Join(c.Hosts, ",")]; err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("%w: hosts=%v namespace=%q user=%q password=%q timeout=%v tls=%v",
		driver.ErrRefused, c.Hosts, c.Namespace, c.User, c.Password, c.SessionTimeout, c.TLS != nil)
}

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestOpenTakesURLsAsPeopleTypeThem(t *testing.T) {
	for url, want := range map[string]string{
		"probe://a":                               `hosts=[a] namespace="" user="" password="" timeout=15s tls=false`,
		" \tPROBE://a/\n":                         `hosts=[a] namespace=""`,
		"probe://a:1, b:2 ,c/app/jobs/":           `hosts=[a:1 b:2 c] namespace="/app/jobs"`,
		"probe://[::1]:1,[::1]":                   `hosts=[[::1]:1 [::1]]`,
		"probe://a/my%20app":                      `namespace="/my app"`,
		"probe://a/my app":                        `namespace="/my app"`,
		"probe://a/a,b":                           `namespace="/a,b"`,
		"probe://h1/app%2Ch2/app":                 `hosts=[h1] namespace="/app,h2/app"`,
		"probe://me:p@ss:w%2Frd@a":                `user="me" password="p@ss:w/rd"`,
		"probe://a/?Session_Timeout=1M30S&":       `timeout=1m30s`,
		"probe://a?session_timeout= 2s &tls=TRUE": `timeout=2s tls=true`,
		"probe://a?tls_server_name=a":             `tls=true`,

		"probe://me@a?password_file=" + writeFile(t, "in a file\r\n"): `password="in a file"`,
	} {
		t.Run(url, func(t *testing.T) { wantErr(t, errOf(coord.Open(t.Context(), url)), coord.ErrRefused, want) })
	}
}

func TestOpenRefusesBadURLsWithoutShowingSecrets(t *testing.T) {
	const user = "probe://me:" + secret + "@"
	text := writeFile(t, secret)
	for _, c := range []struct{ url, want string }{
		{"", "scheme"},
		{"me:" + secret + "@a:2181", "scheme"},
		{"probe:/me:" + secret + "@a", "scheme"},
		{"redis://me:" + secret + "@a", `unknown scheme "redis" (this program has inturn, mem, probe)`},
		{"zk://me:" + secret + "@a", `import _ "github.com/coord/coord/backends/zookeeper"`},
		{"ZooKeeper://a", `backends/zookeeper"`},
		{"etcd://a", `backends/etcd"`},
		{"consul://a?token=" + secret, `backends/consul"`},
		{user, "no host"},
		{user + "a,,b", "host number 2 is empty"},
		{user + "a b", "host number 1"},
		{user + "a;b", "host number 1"},
		{user + "a:0", "port"},
		{user + "a:65536", "port"},
		{user + "::1", "brackets"},
		{user + "http://a", "a second scheme"},
		{user + "h1/app,h2/app", "a host after its namespace"},
		{"a:2181,b:2181/app", "does not start with a scheme"},
		{"http://a:8500?token=" + secret, `unknown scheme "http"`},
		{secret, "scheme"},
		{secret + "/b+c==", "scheme"},
		{"probe://me:" + secret, "port"},
		{"probe://me:1/" + secret + "@a", "%2F"},
		{"probe://me:1?" + secret + "@a", "%3F"},
		{"probe://me:" + secret + "#@a", "%23"},
		{"probe://me:%" + secret + "@a", "%25"},
		{"probe://:" + secret + "@a", "no user"},
		{user + "a/x//y", "empty segment"},
		{user + "a/x/../y", `".."`},
		{user + "a/_coord", "reserved"},
		{user + "a/%zz", "namespace"},
		{user + "a/" + strings.Repeat("x", 1024), "the limit is 1024"},
		{user + "a?sesion_timeout=1s", `"sesion_timeout"`},
		{user + "a?password=" + secret, `"password"`},
		{user + "a?token=%" + secret, `"token"`},
		{"probe://a?token:" + secret, "parameter"},
		{"probe://a?token%3D" + secret, "parameter"},
		{user + "a?tls=true&TLS=true", "twice"},
		{user + "a?tls=maybe", "true or false"},
		{user + "a?session_timeout", "no value"},
		{user + "a?session_timeout=15", "unit"},
		{user + "a?connect_timeout=-1s", `"connect_timeout"`},
		{user + "a?session_timeout=99ms", "between 100ms and 24h"},
		{user + "a?session_timeout=25h", "between 100ms and 24h"},
		{user + "a?password_file=" + text, "together"},
		{"probe://me@a?password_file=" + text + "-missing", "cannot be read"},
		{"probe://me@a?password_file=" + writeFile(t, ""), "empty"},
		{"probe://me@a?password_file=" + writeFile(t, "\n"), "empty"},
		{user + "a?tls=false&tls_server_name=a", "is false"},
		{user + "a?tls_ca_file=" + text, "no PEM certificate"},
		{user + "a?tls_key_file=" + text, "tls_cert_file"},
		{"mem://a,b", "one name"},
		{"mem://a?native_locks=true", `"native_locks"`},
	} {
		t.Run(c.want, func(t *testing.T) {
			_, err := coord.Open(t.Context(), c.url)
			wantErr(t, err, coord.ErrInvalid, c.want)
			if strings.Contains(err.Error(), secret) {
				t.Errorf("error %q shows the secret", err)
			}
		})
	}
}

func TestOpenRefusesLargeFiles(t *testing.T) {
	for name, limit := range map[string]int{"password_file": 64 << 10, "tls_ca_file": 4 << 20, "tls_cert_file": 4 << 20, "tls_key_file": 4 << 20} {
		file := writeFile(t, "x")
		wantErr(t, os.Truncate(file, int64(limit)+1), nil)
		wantErr(t, errOf(coord.Open(t.Context(), "probe://me@a?"+name+"="+file)), coord.ErrInvalid, name, fmt.Sprint("the limit is ", limit))
	}
	largest := strings.Repeat("x", 64<<10)
	wantErr(t, errOf(coord.Open(t.Context(), "probe://me@a?password_file="+writeFile(t, largest))), coord.ErrRefused, largest)
}

func TestDenialMentionsWhatIsUnseenInAPassword(t *testing.T) {
	for content, want := range map[string]string{
		secret + " \n":      "white space at its end",
		secret + "\n \n":    "white space at its end",
		secret + "\u00a0":   "white space at its end",
		"\t" + secret:       "white space at its start",
		secret + "\nmore\n": "lines",
		"\ufeff" + secret:   "byte-order mark",
		"\xff\xfeh\x00":     "UTF-16",
	} {
		file := writeFile(t, content)
		_, err := coord.Open(t.Context(), "probe://me@denies?password_file="+file)
		wantErr(t, err, coord.ErrDenied, want)
		wantEqual(t, "the secret is shown", strings.Contains(err.Error(), secret), false)
		// The password itself is left as it is.
		wantErr(t, errOf(coord.Open(t.Context(), "probe://me@a?password_file="+file)), coord.ErrRefused,
			fmt.Sprintf("password=%q", strings.TrimSuffix(content, "\n")))
	}
	_, err := coord.Open(t.Context(), "probe://me@denies?password_file="+writeFile(t, "two words\r\n\r\n"))
	wantEqual(t, "a plain denial", err.Error(), "connect to denies: "+coord.ErrDenied.Error())
}

func TestOnlyADoubtfulFailureBlamesTheURL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wantErr(t, errOf(coord.Open(t.Context(), "probe://hangs-up")), coord.ErrUnavailable, "EOF", "scheme", "may want TLS")
		wantErr(t, errOf(coord.Open(t.Context(), "probe://hangs-up?tls=true")), coord.ErrUnavailable, "may not speak TLS")
		for _, host := range []string{"is-down", "is-electing"} {
			_, err := coord.Open(t.Context(), "probe://"+host)
			wantErr(t, err, coord.ErrUnavailable, failures[host].Error())
			wantEqual(t, host+" blames the scheme", strings.Contains(err.Error(), "scheme"), false)
		}
	})
}

func TestOpenRefusesBadOptions(t *testing.T) {
	for want, opt := range map[string]coord.Option{
		"option is nil":         nil,
		"session timeout 0s":    coord.WithSessionTimeout(0),
		"session timeout 15ns":  coord.WithSessionTimeout(15),
		"connect timeout -1s":   coord.WithConnectTimeout(-time.Second),
		"stop margin 0s":        coord.WithStopMargin(0),
		"more than a third":     coord.WithStopMargin(5*time.Second + 1),
		"policy is nil":         coord.WithRetryPolicy(nil),
		"no sleep":              coord.WithRetryPolicy(coord.RetryForever(0)),
		"negative count -1":     coord.WithRetryPolicy(coord.RetryNTimes(-1, time.Second)),
		"negative duration -1s": coord.WithRetryPolicy(coord.ExponentialBackoff(-time.Second, 3)),
		"hook is nil":           coord.WithHook(nil),
		"configuration is nil":  coord.WithTLS(nil),
		"both the URL":          coord.WithTLS(&tls.Config{}),
		`has "/other"`:          coord.WithNamespace("other"),
		`segment ".."`:          coord.WithNamespace("../app"),
	} {
		t.Run(want, func(t *testing.T) {
			wantErr(t, errOf(coord.Open(t.Context(), "probe://a/app?tls=false", opt)), coord.ErrInvalid, want)
		})
	}
	wantErr(t, errOf(coord.OpenDriver(t.Context(), nil)), coord.ErrInvalid, "driver is nil")
}

func TestOptionsAndURLCombine(t *testing.T) {
	opts := []coord.Option{coord.WithNamespace("app/"), coord.WithSessionTimeout(time.Minute), coord.WithLogger(nil)}
	wantErr(t, errOf(coord.OpenDriver(t.Context(), probe{}, opts...)), coord.ErrRefused, `hosts=[] namespace="/app"`, "timeout=1m0s")
	wantErr(t, errOf(coord.Open(t.Context(), "probe://a/app?session_timeout=2s", opts...)), coord.ErrRefused, `namespace="/app"`, "timeout=2s")
}

// inTurn is the memory backend behind hosts, of which it tries the next at each attempt.
// A host's name is how long it takes to answer.
type inTurn struct {
	driver.Conn
	hosts    []string
	attempts int
}

func init() { driver.Register("inturn", new(inTurn)) }

func (*inTurn) Connect(cfg driver.Config) (driver.Conn, error) {
	hosts := cfg.Hosts
	mem, _ := driver.Lookup("mem")
	cfg.Hosts = []string{strings.TrimPrefix(memory.NewURL(), "mem://")}
	conn, err := mem.Connect(cfg)
	return &inTurn{Conn: conn, hosts: hosts}, err
}

func (c *inTurn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	delay, err := time.ParseDuration(c.hosts[c.attempts%len(c.hosts)])
	if c.attempts++; err != nil {
		return nil, err
	}
	select {
	case <-time.After(delay):
		return c.Conn.OpenLease(ctx, notify)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestOpenHasTimeForEachHostAndForASlowLink(t *testing.T) {
	for _, address := range []string{"1h,1s", "1h,2h,1s", "1h,2h,3h,4h,1s", "5s?session_timeout=3s", "7s,7001ms,7002ms?session_timeout=3s"} {
		t.Run(address, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { open(t, "inturn://"+address) })
		})
	}
}
