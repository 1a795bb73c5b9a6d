package compat

import "testing"

func TestData(t *testing.T) {
	scenarios{
		"Nodes":      nodes,
		"Sequential": sequential,
		"Ephemeral":  ephemeral,
		"Locked":     locked,
		"Fenced":     fenced,
		"Counters":   counters,
		"Queues":     queues,
		"Delivery":   delivery,
		"Group":      group,
	}.run(t, firstRelease, onZooKeeper, onEtcd, onConsul, onConsulNative, onPostgres)
}

// ZooKeeper's driver keeps such a value by a child that it hides.
func TestValueOnALocksPath(t *testing.T) {
	scenarios{"Pinned": pinned}.run(t, secondRelease, onZooKeeper)
}

func pinned(t *testing.T, a, b *peer) {
	first := a.hold("lock mutex /job a1")
	a.expect("set /job one 0", "1")
	b.expect("children /job", "[]")
	requireLine(t, agreed(a, b, "participants mutex /job"), "[*a1:%d]", first)
	a.stop()

	requireRising(t, first, b.hold("lock mutex /job b1"))
	b.expect("get /job", "one v1")
	b.expect("set /job two 1", "2")
	b.expect("release b1", "ok")
	b.expect("delete /job 2", "ok")
	b.expect("children /", "[]")
}

func nodes(_ *testing.T, a, b *peer) {
	node := b.watch("watch /p/n", "ErrNoNode")
	a.expect("create /p/n één parents", "/p/n")
	node.reaches("één v0")
	b.expect("create /p/n again", "ErrExists")
	b.expect("children /", "[p]")
	b.expect("children /p", "[n]")
	b.expect("delete /p 0", "ErrNotEmpty")

	b.expect("set /p/n two 0", "1")
	a.expect("get /p/n", "two v1")
	a.expect("set /p/n stale 0", "ErrBadVersion")
	a.expect("set /p/n three 1", "2")
	node.reaches("three v2")

	b.expect("delete /p/n 1", "ErrBadVersion")
	b.expect("delete /p/n 2", "ok")
	a.expect("get /p/n", "ErrNoNode")
	a.expect("create /p/n anew", "/p/n")
	node.reaches("anew v0")

	// What a process has stored outlasts it.
	a.stop()
	b.expect("get /p/n", "anew v0")
	b.expect("delete /p/n 0", "ok")
	b.expect("delete /p 0", "ok")
}

func sequential(_ *testing.T, a, b *peer) {
	a.expect("create /p/n- one sequential parents", "/p/n-0000000000")
	names := a.watch("watch-children /p", "[n-0000000000]")
	b.expect("create /p/n- two sequential", "/p/n-0000000001")
	names.reaches("[n-0000000000 n-0000000001]")

	// Plain and deleted children count too.
	b.expect("create /p/plain three", "/p/plain")
	b.expect("delete /p/n-0000000000 0", "ok")
	a.expect("create /p/n- four sequential ephemeral", "/p/n-0000000003")
	b.expect("children /p", "[n-0000000001 n-0000000003 plain]")
}

func ephemeral(_ *testing.T, a, b *peer) {
	a.expect("create /p/e one ephemeral parents", "/p/e")
	node := b.watch("watch /p/e", "one v0 ephemeral")
	names := b.watch("watch-children /p", "[e]")
	b.expect("create /p/e/child none", "ErrEphemeralParent")

	// Another's write leaves the node with its owner.
	b.expect("set /p/e two 0", "1")
	a.expect("get /p/e", "two v1 ephemeral owned")
	node.reaches("two v1 ephemeral")
	a.stop()
	node.reaches("ErrNoNode")
	names.reaches("[]")
	b.expect("delete /p 0", "ok")
}

// Each holder must read what the holder before it wrote.
func locked(_ *testing.T, a, b *peer) {
	a.expect("create /sum 0", "/sum")
	contend(a, b, "increment /m /sum 10")
	a.expect("get /sum", "60 v60")
	b.expect("get /sum", "60 v60")
}

func fenced(t *testing.T, a, b *peer) {
	a.expect("create /n none", "/n")
	first := a.hold("lock mutex /m a1")
	a.expect("set-if-held /n one a1", "1")
	b.expect("get /n", "one v1")
	a.expect("release a1", "ok")

	// The line is empty in between, and the tokens must rise all the same.
	requireRising(t, first, b.hold("lock mutex /m b1"))
	b.expect("set-if-held /n two b1", "2")
	a.expect("set-if-held /n late a1", "ErrLost")
	a.expect("get /n", "two v2")
}

func counters(_ *testing.T, a, b *peer) {
	narrow := b.watch("watch-int32 /narrow", "0")
	a.expect("add-int32 /narrow 70000", "70000")
	narrow.reaches("70000")
	b.expect("add-int32 /narrow -70002", "-2")
	a.expect("add-int32 /narrow 1", "-1")

	wide := b.watch("watch-int64 /wide", "0")
	a.expect("add-int64 /wide 5000000000", "5000000000")
	wide.reaches("5000000000")
	b.expect("add-int64 /wide -5000000002", "-2")
	a.expect("add-int64 /wide 1", "-1")
}

// Items that both versions have put must come out in one order.
func queues(_ *testing.T, a, b *peer) {
	for kind, order := range map[string][]string{
		"fifo":     {"w", "x", "y", "z"},
		"priority": {"y", "z", "w", "x"},
		"delay":    {"y", "z", "w"}, // x is not due
	} {
		queue := kind + " /" + kind
		a.expect("put "+queue+" w -1", "ok")
		b.expect("put "+queue+" x 1", "ok")
		a.expect("put "+queue+" y -3", "ok")
		b.expect("put "+queue+" z -2", "ok")
		for _, item := range order {
			b.expect("take "+queue, item)
			b.expect("ack "+item, "ok")
		}
	}
	early := a.start("take delay /delay")
	early.waits()
	b.expect("put delay /delay due -1", "ok")
	early.expect("due")
}

// An item that one version has taken must be hidden from the other.
func delivery(_ *testing.T, a, b *peer) {
	a.expect("put fifo /q x 0", "ok")
	a.expect("put fifo /q y 0", "ok")
	a.expect("take fifo /q", "x")
	b.expect("take fifo /q", "y")
	b.expect("ack y", "ok")

	again := b.start("take fifo /q")
	again.waits()
	a.expect("release x", "ok")
	again.expect("x")
	b.expect("ack x", "ok")
	a.expect("children /q", "[]")
}

func group(_ *testing.T, a, b *peer) {
	members := b.watch("watch-members /g", "[]")
	a.expect("join /g a1 one", "ok")
	members.reaches("[a1:one]")
	b.expect("join /g b1 two", "ok")
	a.expect("members /g", "[a1:one b1:two]")
	a.expect("set-data a1 three", "ok")
	members.reaches("[a1:three b1:two]")

	heir := b.start("join /g a1 four")
	heir.waits()
	a.expect("close a1", "ok")
	heir.expect("ok")
	a.expect("members /g", "[a1:four b1:two]")
}
