package compat

import (
	"strings"
	"testing"
)

// binaryValue is no text, so an export has it in base64.
const binaryValue = "\xff\x00\n"

// The file is the same on every backend. ZooKeeper stores the most beside the nodes, and
// can only count a sequence up.
func TestExports(t *testing.T) {
	since(t, secondRelease, func(t *testing.T, commit string) {
		oldPeer, newPeer := peers(t, commit)
		old, current := commands(t, commit)
		source := onZooKeeper.newURL(t)
		writer := startPeer(t, oldPeer, source)
		writer.expect("create /d/conf/name één parents", "/d/conf/name")
		writer.expect("create /d/conf/alive here ephemeral", "/d/conf/alive")
		writer.hold("lock mutex /d/job w1")
		writer.expect("set /d/job kept 0", "1")
		writer.expect("add-int64 /d/count 5000000000", "5000000000")
		for _, item := range []string{"w", "x", "y"} {
			writer.expect("put fifo /d/q "+item+" 0", "ok")
		}
		writer.expect("take fifo /d/q", "w")
		writer.expect("ack w", "ok")
		old.run(t, source, binaryValue, "set", "/d/conf/key")
		released, todays := old.run(t, source, "", "export", "/d"), current.run(t, source, "", "export", "/d")

		requireWhole := func(t *testing.T, url string) {
			t.Helper()
			if got := old.run(t, url, "", "export", "/d"); got != released {
				t.Fatalf("the copy is\n%s\nwant\n%s", got, released)
			}
			reader := startPeer(t, newPeer, url)
			reader.expect("children /d/conf", "[key name]")
			reader.expect("get /d/conf/name", "één v0")
			reader.expect("get /d/job", "kept v0")
			reader.expect("add-int64 /d/count 1", "5000000001")
			reader.expect("put fifo /d/q z 0", "ok")
			for _, item := range []string{"x", "y", "z"} {
				reader.expect("take fifo /d/q", item)
			}
		}
		for name, file := range map[string]string{"old-new": released, "new-new": todays} {
			t.Run(name, func(t *testing.T) {
				url := onZooKeeper.newURL(t)
				current.run(t, url, file, "import", "/d")
				requireWhole(t, url)
			})
		}
		// The release need not know a later format, but must not take it for something else.
		t.Run("new-old", func(t *testing.T) {
			url := onZooKeeper.newURL(t)
			if old.try(t, url, todays, "import", "/d").code == 0 {
				requireWhole(t, url)
			} else if left := old.run(t, url, "", "ls", "/"); strings.TrimSpace(left) != "" {
				t.Fatalf("the import failed, and left %q", left)
			}
		})
	})
}
