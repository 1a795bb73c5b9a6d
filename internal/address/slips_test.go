package address_test

import (
	"strings"
	"testing"

	"github.com/coord/coord/internal/address"
)

const (
	secret = "hunter2"
	uuid   = "0b5e55ed-1111-2222-3333-444444444444"
)

// slips has URLs as they are pasted, by the cause that the error must name.
var slips = map[string][]string{
	"a host after its namespace or parameters": {
		"zk://h1/app,h2/app", "zk://one/app,two/app,three/app", "zk://one/app,two,three/app", "zk://one/app/jobs/, two/app/jobs/",
		"zk://one/app;two/app", "zk://one/app two/app", "zk://one/app\ntwo/app", "zk://a/app|b/app", "zk://one/a,b,two/a,b",
		"zk://one/,two/", "zk://one/,two/app", "zk://h1:2181/app,h2:2181", "zk://one/app,two:2181",
		"zk://zk1/app,zk2,zk3", "zk://zk-a/app,zk-b", "zk://a.example.com/app,b.example.com", "zk://10.0.0.1/app,10.0.0.2",
		"zk://[::1]:1/app,[::2]:1/app", "zk://h1/app,h2/other", "zk://h1/app,h2/app?session_timeout=5s", "zk://h1/app,zk://h2/app",
		"zk://me:hunter2@h1/app,h2/app", "consul://h1/app,h2/app?token=hunter2", "HTTPS://a:2379/,https://b:2379/",
		"zk://one?tls=true,two/app", "zk://one/app?tls=true,two/app?tls=true",
		"consul://h1:8500?token=hunter2,h2:8500/app", "consul://one?token=" + uuid + ",two/app",
	},
	"one user, before all hosts": {"zk://me:hunter2@a/x,zk://me:hunter2@b/x", "zk://me:hunter2@one,me:hunter2@two/app", "etcd://http://me:hunter2@a"},
	"a second scheme": {
		"zk://h1,zk://h2/app", "etcd://http://host:2379", "etcd://https://a:2379,https://b:2379", "etcd://https://a/app?tls_ca_file=/ca.pem",
		"etcd://me:hunter2@http://a", "etcd://etcd://a", "etcd://dns:///a:2379/app", "etcd://dns://10.0.0.1:53/a:2379",
	},
	"does not start with a scheme": {"host:2181,host:2181/app", "me:hunter2@a:2379", "a,b/app", "[::1]:2181", "zk:/a/app", "etcd//a", "psql - h db"},

	"only a comma separates hosts":      {"zk://a:1;b:2/app", "zk://a b  c/app", "zk://[fe80::1%a;b]"},
	"host number 2 is empty":            {"zk://a,,b,/app"},
	"is not a name or an address":       {`zk://"a,b"/app`},
	"the first parameter follows a '?'": {"zk://a&tls=true"},

	"quotes or other marks around it": {
		`"zk://a/app"`, `'zk://me:hunter2@a/app'`, "“zk://a/app”", "<zk://a/app>", "\ufeffzk://a/app", `["http://a:2379","http://b:2379"]`,
	},
	"starts with a variable's name": {`export COORD_URL="zk://a/app"`, "--endpoints=http://a:2379", "CONSUL_HTTP_ADDR=unix:///run/consul.sock"},
	"ends in punctuation":           {`zk://a/app"`, `zk://a/app",`, "zk://a/app;", "zk://a/app”", "zk://a/app)"},
	"contains '#'":                  {"zk://a/app#hunter2", "zk://a/app # the live cluster"},
	"names a Unix socket":           {"consul://unix:///run/consul.sock", "consul://unix:/run/consul.sock?token=hunter2", "etcd://unixs://localhost:2379"},
	"'@' after '/'":                 {"etcd://unix://hunter2/hunter2@a/app"},

	"a parameter with no '?'":         {"zk://a/app&tokn=hunter2", "consul://a/app&token=hunter2", "zk://a/app;session_timeout=5s;tls=true"},
	"its namespace after a parameter": {"consul://a?token=" + uuid + "/app", "zk://a?session_timeout=5s/app"},
	"no '&' between them":             {"consul://a/app?tls_server_name=a?token=hunter2"},
	"number 2 is not of the form":     {"consul://a/app?token=hunter2&amp;tls=true"},
	"has an empty segment":            {"zk://a/app//token=hunter2", "zk://a/zk://me:hunter2"},
}

func TestSlipsAreRefusedWithTheirCause(t *testing.T) {
	for cause, urls := range slips {
		for _, raw := range urls {
			u, err := address.Parse(raw)
			if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), secret) || strings.Contains(err.Error(), uuid) {
				t.Errorf("%q: got %+v, %v; want %q and no secret", raw, u, err, cause)
			}
		}
	}
}

func TestAHostMayBeNamedUnix(t *testing.T) {
	if u, err := address.Parse("etcd://unix:2379/app"); err != nil || u.Hosts[0] != "unix:2379" {
		t.Errorf("got %+v, with the error %v", u, err)
	}
}

func TestALongNameNeedsAValue(t *testing.T) {
	long := strings.Repeat(secret, 5)
	if u, err := address.Parse("other://a?" + long + "=1"); err != nil || u.Params[long] != "1" {
		t.Errorf("got %+v, with the error %v", u, err)
	}
	for _, token := range []string{long, long + "=", long + "=="} {
		if _, err := address.Parse("other://a?" + token); err == nil || strings.Contains(err.Error(), secret) {
			t.Errorf("%s gives the error %v", token, err)
		}
	}
}

func TestOddNamespacesAndValuesAreKept(t *testing.T) {
	for _, namespace := range []string{
		"/a,b", "/a,b,c", "/a,b/c", "/a, b", "/a;b", "/my app", "/a,b.c", "/v1,v2", "/eu,shard:1", "/at 12:30", "/1.2,3.4",
		"/r&d", "/app(old)", "/a|b", "/a=b,c=d", "/o'neil", `/"a"`, "/app:2181", "/app/app", "/a,b/ab",
	} {
		for _, hosts := range []string{"h1", "a, b ", "127.0.0.1:2181,127.0.0.1:2182", "zk.example.com"} {
			if u, err := address.Parse("zk://" + hosts + namespace + "?tls=true"); err != nil || u.Namespace != namespace {
				t.Errorf("%s on %s became %q, %v", namespace, hosts, u.Namespace, err)
			}
		}
	}
	for name, value := range map[string]string{
		"token": "ab/cd+e,f==", "password_file": "/run/a,b/c d", "replicas": "a:5432,b:5432/x", "proxy": "http://a,http://b",
	} {
		if u, err := address.Parse("other://h1/app? " + name + "=" + value + " & tls=true"); err != nil || u.Params[name] != value {
			t.Errorf("%s=%s became %q, %v", name, value, u.Params, err)
		}
	}
}

func TestARefusedNamespaceCanBeEscaped(t *testing.T) {
	for namespace, escape := range map[string]string{
		"/app,h2/app": "%2C", "/app;h2:2181": "%3B", "/app h2": "%20", "/app&tls=true": "%26", "/app'": "%27",
	} {
		if _, err := address.Parse("zk://h1" + namespace); err == nil || !strings.Contains(err.Error(), escape) {
			t.Errorf("%s: got %v, want a refusal that names %s", namespace, err, escape)
		}
		escaped := namespace[:4] + escape + namespace[5:]
		if u, err := address.Parse("zk://h1" + escaped); err != nil || u.Namespace != namespace {
			t.Errorf("%s became %q, %v", escaped, u.Namespace, err)
		}
	}
}

// FuzzMeant checks that whoever does mean an odd namespace can have it, by writing escapes.
func FuzzMeant(f *testing.F) {
	for _, urls := range slips {
		for _, raw := range urls {
			f.Add(raw[strings.LastIndex(raw, "//")+2:])
		}
	}
	f.Fuzz(func(t *testing.T, path string) {
		want, invalid := address.CleanNamespace("/" + path)
		raw := "zk://h1/" + strings.ReplaceAll(escape(path), "%2F", "/")
		if u, err := address.Parse(raw); (err == nil) != (invalid == nil) || u.Namespace != want {
			t.Fatalf("%q has the namespace %q, with the error %v; want %q, %v", raw, u.Namespace, err, want, invalid)
		}
	})
}

// FuzzSlipWithSecrets checks that no text around the hosts brings a password or a token into an error.
func FuzzSlipWithSecrets(f *testing.F) {
	for _, start := range []string{"", "zk://", `"zk://`, "etcd://http://", "X=zk://"} {
		for _, hosts := range []string{"a", "h1/app,h2/app", "a;b", "a/x,zk://b/x", "a?tls=true,b", "a/x#"} {
			f.Add(start, hosts, false)
			f.Add(start, hosts, true)
		}
	}
	f.Fuzz(func(t *testing.T, start, hosts string, twice bool) {
		const mark = "S3cr3t_mark"
		raw := start + "me:" + mark + "@" + hosts + "?token=" + mark
		if twice {
			raw += "," + raw
		}
		if _, err := address.Parse(raw); err != nil && strings.Contains(err.Error(), mark) && !strings.Contains(start+hosts, mark) {
			t.Fatalf("%q gives %q", raw, err)
		}
	})
}
