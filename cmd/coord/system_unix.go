//go:build unix && !linux

package main

import (
	"os"
	"os/exec"
	"syscall"
)

func adoptOrphans() {}

// armTripwire has nothing to add to the guard here.
func armTripwire([]*os.File, int) {}

func executable() (string, error) { return os.Executable() }

// A family finds nothing here: an orphan keeps no trace of where it came from.
type family struct{ tag string }

func newFamily(*exec.Cmd, string) *family { return &family{} }

func (*family) look() {}

func (*family) roll() []string { return nil }

func (*family) keepOrphans() {}

func (*family) groups() []int { return nil }

func (*family) groupsToSignal(syscall.Signal) []int { return nil }

func (*family) kill() error { return nil }

func killFamily(string, orders) {}
