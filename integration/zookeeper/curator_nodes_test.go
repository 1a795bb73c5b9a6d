package zookeeper

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
)

// describe reads a node, and prints it as the peer's "get" does.
func (s scene) describe(nodes coord.Nodes, path string) string {
	s.Helper()
	node, err := nodes.Get(s.Ctx, path)
	s.Must(err)
	return fmt.Sprintf("%s version=%d ephemeral=%t", node.Data, node.Version, node.Ephemeral)
}

func TestCuratorSharesNodes(t *testing.T) {
	t.Parallel()
	for mode, option := range map[string]coord.CreateOption{
		"PERSISTENT":            0,
		"EPHEMERAL":             coord.Ephemeral,
		"PERSISTENT_SEQUENTIAL": coord.Sequential,
		"EPHEMERAL_SEQUENTIAL":  coord.Ephemeral | coord.Sequential,
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, unreaped(t))
			java, nodes := s.curator(), s.OpenWith().Nodes()
			bothRead := func(path, data string, version int) {
				t.Helper()
				want := fmt.Sprintf("%s version=%d ephemeral=%t", data, version, option&coord.Ephemeral != 0)
				fixture.Equal(t, path+", to us", s.describe(nodes, path), want)
				fixture.Equal(t, path+", to Curator", java.do("get", path), want)
			}
			const dir = "/config/50% off?/"

			ours, err := nodes.Create(s.Ctx, dir+ourID, []byte(ourID), option|coord.CreateParents)
			s.Must(err)
			bothRead(ours, ourID, 0)
			java.do("set", ours, "changed", "0")
			bothRead(ours, "changed", 1)

			theirs := java.do("create", dir+theirID, theirID, mode)
			bothRead(theirs, theirID, 0)
			_, err = nodes.Set(s.Ctx, theirs, nil, coord.IfVersion(0))
			s.Must(err)
			bothRead(theirs, "", 1)

			want := strings.ReplaceAll(ours+","+theirs, dir, "")
			children, err := nodes.Children(s.Ctx, dir)
			s.Must(err)
			fixture.Equal(t, "the children, to us", strings.Join(children, ","), want)
			fixture.Equal(t, "the children, to Curator", java.do("children", strings.TrimSuffix(dir, "/")), want)

			s.Must(nodes.Delete(s.Ctx, theirs))
			java.do("delete", ours)
			s.Must(nodes.Delete(s.Ctx, dir))
		})
	}
}

func TestWeWatchCuratorsNode(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java := s.curator()
	steps := []struct {
		seen string
		next []string
	}{
		{"absent", []string{"create.null", "/flag"}},
		{"", []string{"set", "/flag", "on", "0"}},
		{"on", []string{"delete", "/flag"}},
		{"absent", nil},
	}
	for node, err := range s.OpenWith().Nodes().Watch(s.Ctx, "/flag") {
		if errors.Is(err, coord.ErrNoNode) {
			node.Data, err = []byte("absent"), nil
		}
		s.Must(err)
		fixture.Equal(t, "the node", string(node.Data), steps[0].seen)
		if steps[0].next == nil {
			return
		}
		java.do(steps[0].next...)
		steps = steps[1:]
	}
	t.Fatal("the watch ended early")
}

// The names include those that would block Curator's own mutex for good.
func TestOurLocksIgnoreCuratorsNodes(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java, session := s.curator(), s.OpenWith()
	nodes := []struct{ path, mode string }{
		{path, "PERSISTENT"},
		{path + "/config", "PERSISTENT"},
		{path + "/0", "PERSISTENT"},
		{path + "/0000000000", "EPHEMERAL"},
		{path + "/member-", "EPHEMERAL_SEQUENTIAL"},
	}
	before := map[string]string{}
	for _, node := range nodes {
		made := java.do("create", node.path, "data", node.mode)
		before[made] = java.do("get", made)
	}
	children := java.do("children", path)

	s.Start(s.Ours(session.Mutex(path).TryLock)).MustSucceed().MustRelease()
	leader := s.Start(s.Candidate(session.Election(path), ourID)).MustSucceed()
	fixture.Equal(t, "the candidates", s.participants(session.Election(path)), ourID)
	leader.MustRelease()

	fixture.Equal(t, "the children", java.do("children", path), children)
	for made, want := range before {
		fixture.Equal(t, made, java.do("get", made), want)
	}
}
