//go:build unix && !linux

package main

import (
	"os"
	"syscall"
)

// bindToParent has nothing to add to the guard here.
func bindToParent(*syscall.SysProcAttr) {}

func executable() (string, error) { return os.Executable() }
