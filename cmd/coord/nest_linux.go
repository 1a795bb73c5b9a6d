package main

import (
	"os"
	"slices"
)

// marksOfGuards finds the outer coords by their guards, so it needs nothing from the
// environment, which su, sudo and env -i clear.
func marksOfGuards(path string) (marks []mark) {
	for _, guard := range guards() {
		if m := guard.guardedMark(); m.isAt(path) &&
			slices.ContainsFunc(wardsOf(guard, allProcesses()), func(p member) bool { return p.pid == os.Getpid() }) {
			marks = append(marks, m)
		}
	}
	return marks
}

// processSpace is the same for processes that can find each other's guards, or else empty.
func processSpace() string {
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return namespace
}
