package compat

import (
	"fmt"
	"testing"
)

// The recipe is the same on every backend, and TestLocks and TestData cover what it rests on.
func TestPartitions(t *testing.T) {
	scenarios{"HandOver": handOver}.run(t, secondRelease, onEtcd)
}

// Each version changes a plan that the other wrote, and waits for the other's owners.
func handOver(t *testing.T, a, b *peer) {
	const count = 4
	var tokens [count]uint64
	gains := func(worker *call, partitions int) {
		t.Helper()
		for range partitions {
			n, token := worker.numbered("owns")
			requireRising(t, tokens[n], token)
			tokens[n] = token
		}
	}
	routes := []*call{a.start("watch-owners /p"), b.start("watch-owners /p")}
	first := a.start("own /p 4 a1")
	gains(first, count)
	routes[1].reaches("[a1 a1 a1 a1]")
	b.expect("own /p 5 b0", "ErrInvalid")

	second := b.start("own /p 4 b1")
	owners := [count]string{"a1", "a1", "a1", "a1"}
	for range count / 2 {
		n, _ := first.numbered("yields")
		owners[n] = "b1"
		a.start(fmt.Sprintf("observe mutex /p/locks/%d", n)).reaches("[*a1 b1]")
	}
	routes[0].reaches(fmt.Sprint(owners))
	routes[1].reaches(fmt.Sprint(owners))
	for range count / 2 {
		second.waits()
		a.expect("proceed", "ok")
		gains(second, 1)
	}
	for n, owner := range owners {
		requireLine(t, agreed(a, b, fmt.Sprintf("participants mutex /p/locks/%d", n)), "[*%s:%d]", owner, tokens[n])
	}
	first.waits()

	a.stop()
	gains(second, count/2)
	routes[1].reaches("[b1 b1 b1 b1]")
}
