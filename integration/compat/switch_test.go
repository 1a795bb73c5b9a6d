package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// raisedAbove is higher than any server's own tokens, so only a stored base gets past it.
const raisedAbove = 1 << 50

// A journey is a move between two new namespaces, and the programs that take part in it.
type journey struct {
	t                *testing.T
	from, to         string // URLs
	hasNodes         bool
	oldPeer, newPeer program
	old, current     program // the commands
}

type route struct{ from, to backend }

// Each backend stores a signpost and copies in its own way, so each is a FROM once and a TO once.
var everyRoute = []route{
	{onZooKeeper, onEtcd}, {onEtcd, onConsul}, {onConsul, onPostgres}, {onPostgres, onZooKeeper}, {onKubernetes, onKubernetes},
}

// travel runs a test on each route. The release has raised FROM's tokens, and written its nodes.
func travel(t *testing.T, routes []route, test func(*journey)) {
	onRoutes(t, routes, func(j *journey) {
		j.old.run(j.t, j.from, "", "tokens", "raise", "--above", fmt.Sprint(uint64(raisedAbove)))
		j.writeNodes()
		test(j)
	})
}

// onRoutes is travel with nothing stored yet.
func onRoutes(t *testing.T, routes []route, test func(*journey)) {
	since(t, secondRelease, func(t *testing.T, commit string) {
		for _, r := range routes {
			t.Run(r.from.name+"-"+r.to.name, func(t *testing.T) {
				t.Parallel()
				j := &journey{t: t, from: r.from.newURL(t), to: r.to.newURL(t), hasNodes: r.from.name != onKubernetes.name}
				j.oldPeer, j.newPeer = peers(t, commit)
				j.old, j.current = commands(t, commit)
				test(j)
			})
		}
	})
}

func (j *journey) pair() string { return j.from + " to " + j.to }

func (j *journey) step(command program, step string) {
	j.t.Helper()
	command.run(j.t, j.pair(), "", "move", step)
}

func (j *journey) writeNodes() {
	if !j.hasNodes {
		return
	}
	p := startPeer(j.t, j.oldPeer, j.from)
	defer p.stop()
	p.expect("create /conf/name one parents", "/conf/name")
	p.expect("set /conf/name two 0", "1")
	p.expect("add-int64 /count 40", "40")
	p.expect("put fifo /q x 0", "ok")
	p.expect("put fifo /q y 0", "ok")
}

// requireNodes has a peer of each version go on with the copies of what writeNodes wrote.
func (j *journey) requireNodes(a, b *peer) {
	j.t.Helper()
	if !j.hasNodes {
		return
	}
	// On ZooKeeper the paths of the test's locks are nodes too.
	isLock := func(name string) bool { return name == "old" || name == "new" || name == "turn" }
	top := strings.Fields(strings.Trim(a.start("children /").next(), "[]"))
	if top = slices.DeleteFunc(top, isLock); !slices.Equal(top, []string{"conf", "count", "q"}) {
		j.t.Fatalf("TO has the nodes %q", top)
	}
	var version int
	node := agreed(a, b, "get /conf/name")
	if _, err := fmt.Sscanf(node, "two v%d", &version); err != nil || version <= 1 {
		j.t.Fatalf("the copy is %q, want two with a version above FROM's", node)
	}
	a.expect("set /conf/name stale 1", "ErrBadVersion")
	b.expect("set /conf/name stale 1", "ErrBadVersion")
	a.expect(fmt.Sprint("set /conf/name three ", version), fmt.Sprint(version+1))
	b.expect(fmt.Sprint("set /conf/name four ", version+1), fmt.Sprint(version+2))
	a.expect("add-int64 /count 1", "41")
	b.expect("add-int64 /count 1", "42")
	b.expect("put fifo /q z 0", "ok")
	for i, item := range []string{"x", "y", "z"} {
		[]*peer{a, b}[i%2].expect("take fifo /q", item)
	}
}

// both starts a peer of each version.
func (j *journey) both(url string) (old, current *peer) {
	j.t.Helper()
	return startPeer(j.t, j.oldPeer, url), startPeer(j.t, j.newPeer, url)
}

func (j *journey) requireRefused(url string) {
	j.t.Helper()
	launchPeer(j.t, j.oldPeer, url).expect("ErrMoved")
	launchPeer(j.t, j.newPeer, url).expect("ErrMoved")
}

// alternate has the peers hold a lock in turn, each with a higher token. It returns the last token.
func alternate(above uint64, fleet ...*peer) uint64 {
	t := fleet[0].t
	t.Helper()
	for i, p := range fleet {
		token := p.hold("lock mutex /turn mine")
		fleet[(i+1)%len(fleet)].expect("try-lock mutex /turn theirs", "ErrLocked")
		p.expect("release mine", "ok")
		requireRising(t, above, token)
		above = token
	}
	return above
}

// switchUnder runs the rest of a started move, with a fleet of both versions at work.
func (j *journey) switchUnder(command program) {
	t := j.t
	old, current := j.both(j.pair())
	j.requireRefused(j.to)
	keepers := []*call{old.start("keep /old k"), current.start("keep /new k")}
	last := alternate(max(keepers[0].token(), keepers[1].token(), raisedAbove), old, current, old)

	j.step(command, "switch")
	for _, keeper := range keepers {
		requireRising(t, last, keeper.token())
	}
	old.expect("try-lock mutex /new other", "ErrLocked")
	current.expect("try-lock mutex /old other", "ErrLocked")
	j.requireRefused(j.from)

	plainOld, plainNew := j.both(j.to)
	alternate(last, plainNew, old, current, plainOld)
	j.requireNodes(plainOld, plainNew)
	for _, command := range []program{j.old, j.current} {
		if status := command.run(t, j.pair(), "", "move", "status"); !strings.HasPrefix(status, "stage: switched\n") {
			t.Errorf("the %s command's status is:\n%s", command.name, status)
		}
	}
}

func TestMoveStartedByTheRelease(t *testing.T) {
	travel(t, everyRoute, func(j *journey) {
		j.step(j.old, "start")
		j.switchUnder(j.current)
	})
}

func TestMoveSwitchedByTheRelease(t *testing.T) {
	travel(t, everyRoute, func(j *journey) {
		j.step(j.old, "start")
		j.switchUnder(j.old)
	})
}

func TestMoveStartedTodayAndSwitchedByTheRelease(t *testing.T) {
	travel(t, []route{{onEtcd, onZooKeeper}}, func(j *journey) {
		j.step(j.current, "start")
		j.switchUnder(j.old)
	})
}

func TestMoveOfWhatTheReleaseHasMoved(t *testing.T) {
	travel(t, []route{{onEtcd, onConsul}}, func(j *journey) {
		j.step(j.old, "start")
		j.step(j.old, "switch")
		j.from, j.to = j.to, onZooKeeper.newURL(j.t)
		j.step(j.current, "start")
		j.switchUnder(j.current)
	})
}
