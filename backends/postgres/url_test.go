package postgres

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/setup"
)

// A target is where an address leads, and how.
type target struct {
	Ways                     []string
	Database, User, Password string
	Settings                 map[string]string
	Rest                     string
}

func targetOf(c *pgx.ConnConfig) target {
	t := target{
		Database: cmp.Or(c.Database, c.User), // as the server takes it
		User:     c.User, Password: c.Password, Settings: map[string]string{},
		Rest: fmt.Sprint(c.ChannelBinding, c.RequireAuth, c.SSLNegotiation, c.MaxProtocolVersion, c.DefaultQueryExecMode, c.ValidateConnect != nil),
	}
	for _, way := range append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}, c.Fallbacks...) {
		t.Ways = append(t.Ways, fmt.Sprintf("%s %d %s", way.Host, way.Port, describeTLS(way.TLSConfig)))
	}
	for name, value := range c.RuntimeParams {
		t.Settings[strings.ToLower(name)] = value // The server ignores a name's case.
	}
	return t
}

func describeTLS(c *tls.Config) string {
	if c == nil {
		return "plain"
	}
	return fmt.Sprintf("TLS(%s, skips %v, checks chain %v, roots %v)", c.ServerName, c.InsecureSkipVerify, c.VerifyPeerCertificate != nil, c.RootCAs != nil)
}

// follow reads an address as Open does, short of connecting.
func follow(address, namespace string) (t target, side setup.Side, err error) {
	sides, err := setup.Sides(address, setup.Settings{Driver: driver.Config{Namespace: namespace}})
	if err != nil {
		return t, side, err
	}
	side = sides[len(sides)-1]
	database, _, err := splitDatabase(side.Driver)
	if err != nil {
		return t, side, err
	}
	config, err := parseConfig(side.Driver, database)
	if err != nil {
		return t, side, err
	}
	return targetOf(config), side, nil
}

// ownEnvironment keeps a developer's own settings out, and supplies the service "shop".
func ownEnvironment(t testing.TB) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PG") && name != "PGSSLCERTMODE" {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("PGUSER", "env-user")
	const service = "[shop]\nhost=one.service,two.service\nport=7001\ndbname=service db\nuser=service-user\npassword=service-password\n"
	if err := os.WriteFile(filepath.Join(home, ".pg_service.conf"), []byte(service), 0o600); err != nil {
		t.Fatal(err)
	}
}

// differences has every kind of address that pgx takes, and that means something else here or is refused.
var differences = []struct {
	address, reason string
	refused         bool
}{
	{"postgres://h/shop/billing", "the path's second segment is the namespace", false},
	{"postgres://h/shop%2Fbilling", "so it is after an escaped slash; a database with a slash needs dbname=", false},
	{"postgres://h/shop?dbname=other", "the path wins, or an upgrade would move a program's locks", false},
	{"postgres://me:pw@h/shop?user=other&password=other", "the user and password before the host win, as they always have", false},
	{"postgres://me:p@w@h/shop", "the last '@' ends the password; pgx would look up a host with an '@'", false},
	{"postgres://me: pw @h/shop", "spaces around a password are part of it", false},
	{"postgres://[fe80::1%12]/shop", "a zone needs no escape", false},
	{"postgres://h/shop?session_timeout=5s&tls=true", "the common parameters are the core's", false},
	{"postgres://h/shop?pool_max_conns=5&ApplicationName=a&ssl=false", "the server would refuse other clients' parameters", false},
	{"postgres://h/shop?SSLMODE=disable", "names have no case; the server would refuse this one", false},
	{"postgres://h/shop?sslmode=verify-full&ssl=true", "ssl=true never turns off the check of the certificate", false},
	{"postgres://h/shop?target_session_attrs=standby", "a standby cannot grant a lock", true},
	{"postgres://h/shop?hostaddr=10.0.0.1", "the server would refuse it", true},
	{"postgres://h/shop?a%20b=1", "no setting has such a name", true},
	{"postgres://h1/shop,h2/shop", "a slip would select other locks", true},
	{"postgres://h/shop&sslmode=require", "a slip would put a parameter, which may be a password, into the server's error", true},
	{"postgres://h/shop;", "the punctuation around a URL is a slip", true},
	{"postgres://a;b/shop", "no host has such a name", true},
	{"postgres://me:123/pw@h/shop", "the hosts and the database may be the pieces of a password", true},
	{"postgres://me:123/p?w=x@h/shop", "so may an unusual parameter", true},
	{"postgres://me:/pw@h", "so may a database with an '@', after a port and no user", true},
	{"postgres://h/shop?pgbouncer=true/billing", "the namespace would be ignored with its parameter", true},
	{"host=h password= dbname=shop", "an unset variable must not select the user's database", true},
	{"postgres://h?password=p@w", "pgx would take the end of the password for the host", true},
	{"user= password=pw", "the server's error would show the password as the user", true},
	{"host=h;password=pw", "the resolver's error would show the password as the host", true},
	{"user=me; host=h", "a semicolon after the first value marks another client's list", true},
	{"dbname=postgres://me:pw@h/shop", "the server's error would show the password as the database", true},
	{"DATABASE_URL=postgres://h/shop", "pgx would take the URL for the value of a setting", true},
	{"", "an unset variable must not select the local server", true},
	{"work_mem=1MB", "text with no usual keyword is more like a secret in the wrong variable", true},
}

func TestTheDifferencesFromPgxAreReal(t *testing.T) {
	ownEnvironment(t)
	for _, d := range differences {
		theirs, err := pgx.ParseConfig(d.address)
		if err != nil {
			t.Errorf("pgx refuses %q: %v", d.address, err)
			continue
		}
		ours, _, err := follow(d.address, "")
		if (err != nil) != d.refused || reflect.DeepEqual(ours, targetOf(theirs)) {
			t.Errorf("%q (%s) leads to %+v, with the error %v", d.address, d.reason, ours, err)
		}
	}
}

// An author writes addresses at random, and none of the differences.
type author struct{ *rand.Rand }

func (a author) pick(choices ...string) string { return choices[a.IntN(len(choices))] }

func (a author) text() string {
	var text strings.Builder
	for range 1 + a.IntN(4) {
		text.WriteString(a.pick("a", "B", "7", "é", "日", " ", " to ", "://", "@", "#", "?", "/", ":", "%", "%41", "+", "&", "=", ",", ".", ";", "'", `"`, `\`, "\t", "$", "[", "~"))
	}
	return text.String()
}

// inURL escapes what has to be, and some of the rest.
func (a author) inURL(text, marks string) string {
	var written strings.Builder
	all := a.IntN(4) == 0
	for _, c := range []byte(text) {
		if all || strings.IndexByte("% \t"+marks, c) >= 0 {
			fmt.Fprintf(&written, a.pick("%%%02X", "%%%02x"), c)
		} else {
			written.WriteByte(c)
		}
	}
	return written.String()
}

func (a author) host() string {
	return a.pick("db", "DB.example.com", "my_db-1", "10.0.0.1", "::1", "fe80::1%eth0", "/var/run/postgresql", "/cloudsql/a:b:c", "/my dir/~", "бд", "")
}

func (a author) port() string { return a.pick("", "", "5432", "6432", "00001") }

func (a author) settings() (settings [][2]string) {
	for range a.IntN(5) {
		name := a.pick("host", "port", "dbname", "database", "user", "password", "sslmode", "sslrootcert", "service", "connect_timeout",
			"application_name", "options", "TimeZone", "idle_in_transaction_session_timeout", "my_app.Tenant$1", "_x.é",
			"target_session_attrs", "channel_binding", "require_auth", "sslnegotiation", "sslsni", "default_query_exec_mode", "max_protocol_version")
		value, special := map[string]string{
			"host": a.pick(a.host(), a.host()+","+a.host()), "port": a.pick(a.port(), a.port()+","+a.port()),
			"sslmode": a.pick("", "disable", "allow", "prefer", "require", "verify-ca", "verify-full"), "sslrootcert": a.pick("", "system"),
			"service": "shop", "connect_timeout": a.pick("0", "-0", "5", "+5", "010"), "user": a.text(),
			"target_session_attrs": a.pick("any", "primary", "read-write", "prefer-standby"), "channel_binding": a.pick("", "require"),
			"require_auth": "!password,!md5", "sslnegotiation": "direct", "sslsni": "0", "default_query_exec_mode": "exec", "max_protocol_version": "latest",
		}[name]
		if !special {
			value = a.pick("", a.text(), a.text(), a.text())
		}
		settings = append(settings, [2]string{name, value})
	}
	return settings
}

func (a author) url() string {
	var hosts, params []string
	for range a.IntN(4) {
		host := a.host()
		if strings.Contains(host, "::") {
			host = "[" + strings.ReplaceAll(host, "%", "%25") + "]"
		} else {
			host = a.inURL(host, "/:")
		}
		hosts = append(hosts, host+a.pick("", ":"+a.port()))
	}
	user, password := a.pick("", a.inURL(a.text(), "@/:?")), a.pick("", ":", ":"+a.inURL(a.text(), "@/"))
	database := a.pick("", "my@db", " db ", a.inURL(strings.ReplaceAll(a.text(), "/", "."), "?@,;&'\"\\"))
	if user+password == "" && strings.Contains(strings.Join(hosts, ""), ":") {
		database = strings.ReplaceAll(database, "@", "%40")
	}
	switchOn := "ssl=true"
	for _, s := range a.settings() {
		taken := map[string]bool{"user": user != "", "password": len(password) > 1, "dbname": database != "", "database": database != ""}
		marks := "&="
		if !usualParam.MatchString(s[0] + "=") {
			marks += "@"
		}
		if strings.HasPrefix(s[1], "verify-") {
			switchOn = "sslsni=1"
		}
		if !taken[s[0]] {
			params = append(params, a.pick(s[0], s[0], a.inURL(s[0], ""))+"="+a.inURL(s[1], marks), a.pick(switchOn, "sslsni=1", "sslsni=1", "sslsni=1"))
		}
	}
	url, query := user+password, strings.Join(params, "&")
	if url != "" {
		url += "@"
	}
	url += strings.Join(hosts, ",")
	if database != "" || strings.Contains(query, "@") || a.IntN(2) == 0 {
		url += "/" + database
	}
	return a.pick("postgres://", "postgresql://") + url + strings.TrimSuffix("?"+query, a.pick("?", ""))
}

func (a author) keywords() string {
	var pairs []string
	for _, s := range append(a.settings(), [2]string{a.pick("host", "dbname", "user"), "db"}) {
		value := regexp.MustCompile(`['\\]`).ReplaceAllString(s[1], `\$0`)
		if value == "" || strings.Contains(value, ";") || a.IntN(2) == 0 {
			value = "'" + value + "'"
		} else {
			value = strings.NewReplacer(" ", `\ `, "\t", "\\\t").Replace(value)
		}
		pairs = append(pairs, s[0]+a.pick("=", "=", " = ")+value)
	}
	a.Shuffle(len(pairs), func(i, j int) { pairs[i], pairs[j] = pairs[j], pairs[i] })
	return a.pick("", " ") + strings.Join(pairs, a.pick(" ", "  ", "\n")) + a.pick("", "\n")
}

func TestAnAddressLeadsWherePgxWouldGo(t *testing.T) {
	ownEnvironment(t)
	a, compared, failures := author{rand.New(rand.NewPCG(24, 1))}, 0, 0
	for round := range 3000 {
		if round == 1500 {
			for name, value := range map[string]string{"PGHOST": "env.host", "PGPORT": "7000", "PGDATABASE": "env db", "PGPASSWORD": "env-password"} {
				t.Setenv(name, value)
			}
		}
		address := a.pick(a.url(), a.keywords())
		config, err := pgx.ParseConfig(address)
		if err != nil {
			continue // The lists of hosts and ports differ in length.
		}
		compared++
		want := targetOf(config)
		for _, written := range []string{address, "postgres://from/shop to " + address} {
			got, side, err := follow(written, "/billing")
			_, namespace, _ := splitDatabase(side.Driver)
			if err != nil || !reflect.DeepEqual(got, want) || namespace != "/billing" {
				t.Errorf("%q leads to\n%+v and %q, with the error %v; pgx goes to\n%+v", written, got, namespace, err, want)
				failures++
			}
		}
		if failures > 10 {
			t.FailNow()
		}
	}
	if compared < 2500 {
		t.Errorf("only %d addresses were compared", compared)
	}
}

func TestAPlaceNamesWhereItsAddressLeads(t *testing.T) {
	ownEnvironment(t)
	for address, want := range map[string]string{
		"postgres://me:pw@a,b:1/shop":           "postgres://a,b:1/shop/billing",
		"postgres://a/shop?host=b&port=1":       "postgres://b:1/shop/billing",
		"postgres://%2Frun%2Fpg/shop":           "postgres://%2Frun%2Fpg:5432/shop/billing",
		"postgres://a":                          "postgres://a/env-user/billing",
		"postgres://me@a?dbname=shop":           "postgres://a/shop/billing",
		"host=::1 port=1 user=me password=pw":   "postgres://[::1]:1/me/billing",
		"service=shop":                          "postgres://one.service:7001,two.service:7001/service%20db/billing",
		"host=a dbname=x to host=b dbname=shop": "postgres://b:5432/shop/billing",
	} {
		_, side, err := follow(address, "/billing")
		if err != nil || side.Place().String() != want {
			t.Errorf("%q is the place %s, with the error %v; want %s", address, side.Place(), err, want)
		}
		if _, again, err := follow(want, ""); err != nil || !again.Place().Is(side.Place()) {
			t.Errorf("%s is read as %s, with the error %v", want, again.Place(), err)
		}
	}
}

func TestOtherClientsParametersAreTranslated(t *testing.T) {
	ownEnvironment(t)
	for query, same := range map[string]string{
		"ssl=true&ApplicationName=app&tcpKeepAlive=true&currentSchema=a":   "sslmode=require&application_name=app",
		"schema=public&connection_limit=5&socket_timeout=5&pool_timeout=1": "",
		"sslmode=require&sslaccept=strict":                                 "sslmode=verify-full",
		"sslmode=require&sslaccept=accept_invalid_certs":                   "sslmode=require",
		"sslmode=require&supa=base-pooler.x&pgbouncer=true":                "sslmode=require",
		"channel_binding=require&options=endpoint=ep-1":                    "channel_binding=require&options=endpoint%3Dep-1",
		"pool=5&encoding=utf8&reconnect=true&x-migrations-table=m":         "",
		"sslmode=no-verify": "sslmode=require",
		"ssl=verify-full":   "sslmode=verify-full",
		"ssl=false":         "sslmode=disable",

		"ssl":                               "sslmode=verify-full", // as JDBC takes it
		"ssl=True":                          "sslmode=verify-full",
		"ssl=1":                             "sslmode=verify-full", // as node-postgres does
		"sslmode=verify-full&ssl=true":      "sslmode=verify-full",
		"sslmode=verify-ca&ssl=true":        "sslmode=verify-ca",
		"sslmode=prefer&ssl=true":           "sslmode=require",
		"ssl=verify-full&sslmode=prefer":    "sslmode=verify-full",
		"sslmode=require&ssl=false":         "sslmode=require",
		"fallback_application_name=app/1.0": "",
	} {
		config, err := pgx.ParseConfig("postgres://h/shop?" + same)
		if err != nil {
			t.Fatal(err)
		}
		if got, _, err := follow("postgres://h/shop?"+query, ""); err != nil || !reflect.DeepEqual(got, targetOf(config)) {
			t.Errorf("%s leads to %+v, with the error %v", query, got, err)
		}
	}
}

// notations has addresses as other clients take them, with what the error must say.
var notations = map[string]string{
	"jdbc:postgresql://db:5432/shop?ssl=true&ApplicationName=app":       "prefix before its scheme",
	"jdbc:postgresql://a,b/shop?user=me@corp&password=sesame#1":         "prefix before its scheme",
	"spring.datasource.url=jdbc:postgresql://db/shop":                   "variable's name",
	"postgresql+psycopg2://me:sesame@db/shop?sslmode=require":           "unknown scheme",
	"pgx5://me:sesame@db/shop":                                          "unknown scheme",
	"Host=db;Port=6432;Database=shop;Username=me;Password=sesame":       "list of settings",
	"User ID=me;Password=a sesame;Server=db;Database=shop;":             "list of settings",
	"Password=sesame;Host=a:1,b:2;Database=my shop;SSL Mode=VerifyFull": "list of settings",
	"host=db; database=shop; password=sesame":                           "list of settings",
	"pgsql:host=db;dbname=shop;password=sesame":                         "list of settings",
	"DATABASE_URL=postgres://me:sesame#?@db/shop":                       "variable's name",
	`export DATABASE_URL="postgresql://me:sesame@db/shop?schema=a"`:     "variable's name",
	"DATABASE_URL: postgres://me:sesame@db/shop":                        "variable's name",
	`DSN="host=db dbname=shop password=sesame"`:                         "variable's name",
	"DB_DSN=host=db dbname=shop password=sesame":                        "variable's name",
	`"host=/run/pg dbname=shop password=sesame"`:                        "quotes",
	"PGHOST=db PGDATABASE=shop PGPASSWORD=sesame":                       "does not start with a scheme",
	"psql 'postgresql://me:sesame@db/shop?sslmode=require' -c 'select'": "does not start with a scheme",
	"psql postgres://me:sesame@db/shop":                                 "does not start with a scheme",
	`psql "host=db dbname=shop password=sesame"`:                        "does not start with a scheme",
	"PGPASSWORD=sesame psql -h db -p6432 --username=me shop":            "does not start with a scheme",

	"jdbc:postgresql://db/shop?ssl&user=me":                                     "prefix before its scheme",
	"Host = db; Database = shop; Password = sesame":                             "list of settings",
	"Database=shop; Data Source=db; Password=sesame":                            "list of settings",
	"Host=db;Database=shop;SSL Mode=Require;Channel Binding=Require":            "list of settings",
	"Host=db;Database=shop;SSL Mode=VerifyCA;Root Certificate=/CA.pem":          "list of settings",
	`psql "sslmode=require sslrootcert=ca.pem hostaddr=10.0.0.1 dbname=shop"`:   "does not start with a scheme",
	"PGHOST=db PGPORT=1 PGSSLMODE=verify-full PGPASSWORD=sesame psql -p 2 shop": "does not start with a scheme",
	"PGSSLMODE=verify-full psql postgres://db/shop":                             "does not start with a scheme",
	"postgres://db/shop?connect_timeout=5/billing":                              "namespace after a parameter",
	"postgres://db/shop?sslmode=require&supa=base-pooler.x/billing":             "the namespace goes before",
	"postgres://db/shop?schema=public?sslmode=require":                          `"schema" runs on into another parameter`,
	"postgres://db/shop?application_name=a;sslmode=require":                     `"application_name" runs on into another parameter`,
	"postgres://db/shop?sslrootcert=/ca.pem;password=sesame":                    `"sslrootcert" runs on into a password`,
	"host=db channel_binding= password=sesame":                                  `the keyword before "password" has no value`,
	"host=db password= sslmode=verify-full":                                     `the keyword before "sslmode" has no value`,
	"postgres://me:12/sesame@db":                                                "%2F",

	"db:5432/shop":                                "does not start with a scheme",
	"postgres://h1/shop,h2/shop":                  "a host after its namespace",
	"postgres://h/shop/app#sesame":                "'#'",
	"postgres://unix:///run/pg/.s.PGSQL.5432":     "Unix socket",
	"host=db password=open sesame":                "single quotes",
	"host=db password='sesame":                    "single quotes",
	"host=db user= password=sesame":               `the keyword before "password" has no value`,
	"host=db,password=sesame":                     `"host" runs on into a password`,
	"host=db port=sesame":                         "invalid port",
	"service=none password=sesame":                "unable to find service: none",
	"postgres://db/shop?password=open&sesame":     "%26",
	"postgres://db/shop?password=sesame%":         "%25",
	"postgres://me:sesame/shop":                   "port",
	"postgres://me:sesame/1@db/shop":              "%2F",
	"host=a password=sesame to ":                  "looks like a move",
	"host=a to host=b to host=c password=sesame ": "more than two sides",
}

func TestAnErrorNamesItsCause(t *testing.T) {
	ownEnvironment(t)
	for address, want := range notations {
		if _, _, err := follow(address, ""); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q gives the error %v; want %q, and no password", address, err, want)
		}
	}
}

// FuzzRewriteURL checks that a second rewriting changes nothing of what an address means.
func FuzzRewriteURL(f *testing.F) {
	for address := range notations {
		f.Add(address)
	}
	for _, d := range differences {
		f.Add(d.address)
	}
	f.Add("postgres:///%20shop")
	ownEnvironment(f)
	f.Fuzz(func(t *testing.T, address string) {
		if regexp.MustCompile(`(?i)file|cert|key|\sto\s`).MatchString(unescape(address)) {
			return // It could name any of this machine's files, or be a move.
		}
		want, _, err := follow(address, "")
		if err != nil || !strings.HasPrefix(address, "postgres://") {
			return
		}
		rewritten, _ := byURL{}.RewriteURL(address)
		if got, _, err := follow(rewritten, ""); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q leads to %+v, but %q to %+v, with the error %v", address, want, rewritten, got, err)
		}
	})
}

// FuzzPassword checks that a password arrives whole if it is written properly. Between
// the user and the host, it shows nowhere even if it is not.
func FuzzPassword(f *testing.F) {
	for _, seed := range []string{"", "@", ":", "/", "?", "#", "%", ",", "@a/", "@a?", "@a/b?c=", "?a=", " to ", "://", "'", `\`, ";host="} {
		f.Add(seed)
	}
	ownEnvironment(f)
	f.Fuzz(func(t *testing.T, middle string) {
		const mark = "s3cr3t"
		password := mark + strings.ReplaceAll(middle, "\x00", "") + mark
		quoted := "'" + strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(password) + "'"
		for _, address := range []string{
			"postgres://me:" + escape(password) + "@db/shop", "postgres://db?password=" + escape(password),
			"password=" + quoted + " host=db", "host=a password=" + quoted + " to host=b password=" + quoted,
		} {
			if got, _, err := follow(address, ""); err != nil || got.Password != password {
				t.Fatalf("%q has the password %q, with the error %v", address, got.Password, err)
			}
		}
		got, _, err := follow("postgres://me:"+password+"@db/shop", "")
		got.Password = ""
		if shown := fmt.Sprint(got, err); strings.Contains(shown, mark) {
			t.Fatalf("%q shows in %s", password, shown)
		}
	})
}
