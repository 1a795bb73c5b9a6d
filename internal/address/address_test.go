package address_test

import (
	"maps"
	"net"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/address"
)

// escape writes text so that it is text in any part of a URL.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func format(u address.URL) string {
	var params []string
	for _, name := range slices.Sorted(maps.Keys(u.Params)) {
		params = append(params, name+"="+escape(u.Params[name]))
	}
	return u.Scheme + "://" + escape(u.User) + ":" + escape(u.Password) + "@" + strings.Join(u.Hosts, ",") +
		strings.ReplaceAll(escape(u.Namespace), "%2F", "/") + "?" + strings.Join(params, "&")
}

// FuzzParse checks that what is accepted can be dialled, and means one thing.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"zk://a", " ETCD://me:p%40ss@a:1, b ,[::1]:2/x/y%20z/?A=1&b=%26+& ", "mem://имя", "zk://[fe80::1%eth0]", "zk://a:", "zk://a/%2F",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		u, err := address.Parse(raw)
		if err != nil {
			return
		}
		for _, addr := range (driver.Config{Hosts: u.Hosts}).Addrs("1") {
			if host, port, err := net.SplitHostPort(addr); err != nil || host == "" || port == "" {
				t.Fatalf("%q has the address %q: %v", raw, addr, err)
			}
		}
		if len(u.Hosts) == 0 || strings.HasSuffix(u.Namespace, "/") {
			t.Fatalf("%q became %+v", raw, u)
		}
		scheme, rest, _ := strings.Cut(raw, "://")
		for _, same := range []string{format(u), "\t" + strings.ToUpper(scheme) + "://" + rest + " \n"} {
			if again, err := address.Parse(same); err != nil || !reflect.DeepEqual(again, u) {
				t.Fatalf("%q is %+v, but %q is %+v, %v", raw, u, same, again, err)
			}
		}
	})
}

// FuzzPassword checks that a password arrives intact when escaped. When it is not,
// no part of it may reach an error, or a field that errors and logs show.
func FuzzPassword(f *testing.F) {
	for _, seed := range []string{"", "@", ":", "/", "?", "#", "%", ",", "@a/", "@a?", "://", " ", "\n", "%41"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		const mark = "s3cr3t"
		password := mark + middle + mark
		if u, err := address.Parse("zk://me:" + escape(password) + "@host"); err != nil || u.Password != password {
			t.Fatalf("%q arrived as %q, %v", password, u.Password, err)
		}
		u, err := address.Parse("zk://me:" + password + "@host/app?tls=true")
		u.Password = ""
		shown := format(u)
		if err != nil {
			shown = err.Error()
		}
		if strings.Contains(shown, mark) {
			t.Fatalf("%q shows in %q", password, shown)
		}
	})
}
