//go:build !linux

package testserver

import (
	"errors"
	"net/netip"
	"os"
	"os/exec"
)

const canIsolate = false

func dieWithParent(*exec.Cmd) {}

func withoutRoot(*exec.Cmd, string) error { return nil }

func freeze(int) error { return errors.ErrUnsupported }

func thaw(int) error { return errors.ErrUnsupported }

// killChildren leaves them to notice that their parent has gone.
func killChildren(int) error { return nil }

func removeSharedMemory(string) {}

func memoryDir() string { return os.TempDir() }

func dialer([]*Member, netip.AddrPort, netip.AddrPort) *Member { return nil }

// holdForks does nothing here, since package net takes the lock on forks itself.
func holdForks() (resume func()) { return func() {} }
