package zookeeper

import (
	"encoding/json"
	"os"
	"regexp"
	"testing"

	"github.com/coord/coord/rig/fixture"
)

// Curator casts a payload to the class that its program has declared, so to read it as an Object is not enough.
func TestJavaReadsThePayloadsThatTheManualShows(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	manual, err := os.ReadFile("../../docs/discovery.md")
	s.Must(err)
	shown := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\| `(.+?)`").FindAllStringSubmatch(string(manual), -1) {
		shown[row[1]] = row[2]
	}
	java, in := s.curator(), javaInstance("go-1", "")
	g := s.register(in)
	for _, c := range []struct{ pkg, class, want string }{
		{"lang", "String", "blue"}, {"lang", "Boolean", "true"}, {"lang", "Integer", "5"}, {"lang", "Double", "5.0"},
		{"lang", "Long", "5"}, {"math", "BigDecimal", "5.25"}, {"util", "Map", "{zone=b}"}, {"util", "List", "[1, 2]"},
	} {
		if shown[c.class] == "" {
			t.Fatalf("the manual shows no payload for a %s", c.class)
		}
		in.Payload = json.RawMessage(shown[c.class])
		s.Must(g.Update(s.Ctx, in))
		fixture.Equal(t, "Java's "+c.class, java.do("service.payload", services, in.ID, "java."+c.pkg+"."+c.class), c.want)
	}
	in.Payload = json.RawMessage("5")
	s.Must(g.Update(s.Ctx, in))
	if java.run("service.payload", services, in.ID, "java.lang.Long") == nil {
		t.Error("Java reads a bare number as a Long, which the manual denies")
	}
}
