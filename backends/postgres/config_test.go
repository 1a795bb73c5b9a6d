package postgres

import (
	"strings"
	"testing"

	"github.com/coord/coord/driver"
)

func FuzzParseConfig(f *testing.F) {
	f.Add("user", "p@ss w+rd/&=%", "my shop")
	f.Add("a&sslmode=require", "#?", "é'")
	f.Fuzz(func(t *testing.T, user, password, database string) {
		if user == "" || password == "" || database == "" || strings.Contains(user+password+database, "\x00") {
			return
		}
		cfg := driver.Config{Hosts: []string{"localhost:1", "[::1]:2"}, User: user, Password: password, Params: map[string]string{"sslmode": "disable"}}
		config, err := parseConfig(cfg, database)
		if err != nil {
			t.Fatal(err)
		}
		if config.User != user || config.Password != password || config.Database != database || len(splitHosts(config)) != 2 {
			t.Errorf("got %q, %q, %q and %d hosts", config.User, config.Password, config.Database, len(splitHosts(config)))
		}
	})
}
