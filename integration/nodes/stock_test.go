package nodes

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

var flatStores = []testserver.Kind{testserver.Etcd, testserver.Consul}

// command runs etcdctl or consul kv.
func (s *scene) command(verb string, args ...string) string {
	s.Helper()
	var cmd *exec.Cmd
	if s.Server.Kind() == testserver.Consul {
		cmd = exec.CommandContext(s.Ctx, testserver.ConsulBinary.Need(s), "kv", verb, "-http-addr="+s.Server.Addr())
	} else {
		cmd = exec.CommandContext(s.Ctx, testserver.Etcdctl.Need(s), verb, "--endpoints="+s.Server.Addr(), "--dial-timeout=1m", "--command-timeout=1m")
		if verb == "get" {
			cmd.Args = append(cmd.Args, "--print-value-only")
		}
	}
	cmd.Args, cmd.Env = append(cmd.Args, args...), append(testserver.CleanEnv(), "ETCDCTL_API=3")
	out, err := cmd.Output()
	s.Must(err)
	return strings.TrimSuffix(string(out), "\n")
}

// watch follows a node and its children, and returns a function that waits for both.
func (s *scene) watch(nodes coord.Nodes, path string) func(data, children string) {
	awaitData := fixture.Follow(s.Fixture, nodes.Watch(s.Ctx, path), func(n coord.Node, err error) string { return outcome("="+string(n.Data), err) })
	awaitChildren := fixture.Follow(s.Fixture, nodes.WatchChildren(s.Ctx, path), outcome)
	return func(data, children string) {
		s.Helper()
		awaitData(data)
		awaitChildren(children)
	}
}

func TestStockCommandsReadAndWriteValues(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, flatStores, newScene, func(s *scene) {
		const path = "/config/é %?#@"
		s.Must(fixture.ErrOf(s.Create(s.Ctx, path, []byte("ours\x00\xff"), coord.CreateParents, coord.Ephemeral)))
		s.want(s.command("get", s.key(path)), "ours\x00\xff")
		s.command("put", s.key("/config"), "theirs")
		s.wantData("/config", "theirs")
	})
}

func TestAnOperatorsWriteFailsACompareAndSet(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, flatStores, newScene, func(s *scene) {
		s.Must(fixture.ErrOf(s.Create(s.Ctx, "/n", nil)))
		s.Must(fixture.ErrOf(s.Set(s.Ctx, "/n", []byte("ours"))))
		for _, value := range []string{"theirs", "theirs again"} {
			read, err := s.Get(s.Ctx, "/n")
			s.Must(err)
			s.put(value, "/n")
			s.want(outcome(s.Set(s.Ctx, "/n", nil, coord.IfVersion(read.Version))), coord.ErrBadVersion.Error())
			s.wantData("/n", value)
		}
	})
}

// Consul's UI sends a key's flags back with an edit.
func TestAnEditThatKeepsTheFlagsFailsACompareAndSet(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, []testserver.Kind{testserver.Consul}, newScene, func(s *scene) {
		client, err := s.Server.ConsulClient()
		s.Must(err)
		s.Must(fixture.ErrOf(s.Create(s.Ctx, "/n", []byte("created"))))
		for range 2 {
			read, err := s.Get(s.Ctx, "/n")
			s.Must(err)
			pair, _, err := client.KV().Get(s.key("/n"), nil)
			s.Must(err)
			pair.Value = []byte("edited")
			s.Must(fixture.ErrOf(client.KV().Put(pair, nil)))
			s.want(outcome(s.Set(s.Ctx, "/n", nil, coord.IfVersion(read.Version))), coord.ErrBadVersion.Error())
			s.Must(fixture.ErrOf(s.Set(s.Ctx, "/n", []byte("set"))))
		}
	})
}

func TestKeysWithNoParentKeyAreNodes(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, flatStores, newScene, func(s *scene) {
		await := s.watch(s.Nodes, "/a")
		await(coord.ErrNoNode.Error(), coord.ErrNoNode.Error())
		s.put("theirs", "/a/b/c", "/x/y/z")
		await("=", "[b]")
		s.wantData("/a/b/c", "theirs")
		s.want(outcome(s.Children(s.Ctx, "/")), "[a x]")
		s.want(outcome(s.Create(s.Ctx, "/a/b", nil)), coord.ErrExists.Error())
		s.want(outcome("", s.Delete(s.Ctx, "/a/b")), coord.ErrNotEmpty.Error())

		s.Must(s.Delete(s.Ctx, "/a/b/c"))
		s.wantData("/a/b", "")
		s.want(outcome(s.Set(s.Ctx, "/a", []byte("ours"), coord.IfVersion(0))), "1")
		await("=ours", "[b]")
		s.want(outcome(s.Create(s.Ctx, "/x/y/", nil, coord.Sequential)), "/x/y/0000000000")
		s.Must(s.DeleteTree(s.Ctx, "/x"))
		s.want(outcome(s.Children(s.Ctx, "/")), "[a]")
	})
}

// Consul's UI makes a folder as a key that ends in a slash.
func TestFoldersAndOddKeysDoNotGetInTheWay(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, flatStores, newScene, func(s *scene) {
		s.put("", "/a/", "/a/b/", "/a/b/c", "/a/empty/", "/a/😀", "/a/.../x")
		children, err := s.Children(s.Ctx, "/a")
		s.Must(err)
		for _, child := range children {
			if exists, err := s.Exists(s.Ctx, "/a/"+child); !exists && !errors.Is(err, coord.ErrInvalid) {
				s.Errorf("the child %q does not exist: %v", child, err)
			}
		}
		s.Must(s.DeleteTree(s.Ctx, "/a"))
		s.want(outcome(s.Children(s.Ctx, "/")), "[]")
	})
}

func TestAValueOverTheLimitStillReads(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		large := strings.Repeat("x", coord.MaxDataSize+50_000)
		s.Must(fixture.ErrOf(s.Create(s.Ctx, "/dir", nil)))
		s.put(large, "/dir/large")
		s.wantData("/dir/large", large)
		s.want(outcome(s.Children(s.Ctx, "/dir")), "[large]")
		s.Must(fixture.ErrOf(s.Create(s.Ctx, "/dir/large/child", nil)))
		s.Must(fixture.ErrOf(s.Set(s.Ctx, "/dir/large", []byte("small"))))
	})
}

// fill gives a node children, and returns their sorted names.
func (s *scene) fill(path string, n int) []string {
	s.Helper()
	s.Must(fixture.ErrOf(s.Create(s.Ctx, path, nil)))
	names, paths := make([]string, n), make([]string, n)
	for i := range n {
		names[i] = fmt.Sprintf("item-%010d", i)
		paths[i] = path + "/" + names[i]
	}
	s.put("value", paths...)
	return names
}

func TestTenThousandChildrenAreListed(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		names := s.fill("/dir", 10_000)
		s.want(outcome(s.Children(s.Ctx, "/dir")), fmt.Sprint(names))
	})
}

func BenchmarkChildren(b *testing.B) {
	for _, kind := range testserver.Kinds() {
		for _, n := range []int{1000, 10_000} {
			b.Run(fmt.Sprintf("%v/%d", kind, n), func(b *testing.B) {
				s := newScene(b, testserver.SharedWith(b, kind, testserver.Options{Fsync: true}))
				s.fill("/dir", n)
				list := func() {
					if children, err := s.Children(s.Ctx, "/dir"); len(children) != n {
						b.Fatalf("listed %d children: %v", len(children), err)
					}
				}
				for range 200_000 / n { // Warms ZooKeeper's compiler up.
					list()
				}
				for b.Loop() {
					list()
				}
			})
		}
	}
}
