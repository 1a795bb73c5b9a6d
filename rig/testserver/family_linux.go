package testserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// withoutRoot makes root run the command as nobody, to whom it gives the directory.
func withoutRoot(cmd *exec.Cmd, dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	const nobody = 65534
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			err = os.Lchown(path, nobody, nobody)
		}
		if err == nil && entry.Name() == "data" {
			return fs.SkipDir // What is in it, nobody has written.
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // Another member is being rebuilt.
		}
		return err
	})
}

// freeze stops a process and its children. PostgreSQL's each have a process group
// of their own, so they are found one by one, once their parent can start no more.
func freeze(pid int) error {
	if err := signalAll(syscall.SIGSTOP, pid); err != nil {
		return err
	}
	if err := awaitState("TZ", pid); err != nil {
		return err
	}
	return signalAll(syscall.SIGSTOP, children(pid)...)
}

func thaw(pid int) error { return signalAll(syscall.SIGCONT, append(children(pid), pid)...) }

// killChildren leaves the process itself frozen, so that it cannot react.
func killChildren(pid int) error {
	if err := freeze(pid); err != nil {
		return err
	}
	pids := children(pid)
	if err := signalAll(syscall.SIGKILL, pids...); err != nil {
		return err
	}
	return awaitState("Z", pids...)
}

func signalAll(signal syscall.Signal, pids ...int) error {
	for _, pid := range pids {
		if err := syscall.Kill(pid, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	return nil
}

// awaitState waits until each process is gone or in one of the states of proc_pid_stat(5).
func awaitState(states string, pids ...int) error {
	return await(func(context.Context) error {
		for _, pid := range pids {
			if state, _, ok := status(pid); ok && !strings.Contains(states, state) {
				return fmt.Errorf("process %d is in the state %s", pid, state)
			}
		}
		return nil
	})
}

func children(pid int) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if other, err := strconv.Atoi(entry.Name()); err == nil {
			if _, parent, ok := status(other); ok && parent == pid {
				pids = append(pids, other)
			}
		}
	}
	return pids
}

func status(pid int) (state string, parent int, ok bool) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	afterName := string(stat[strings.LastIndexByte(string(stat), ')')+1:])
	_, err := fmt.Sscan(afterName, &state, &parent)
	return state, parent, err == nil
}

// removeSharedMemory frees the System V segment that a killed PostgreSQL leaves, of
// which a machine has only so many. The seventh line of its lock file has the key and the id.
func removeSharedMemory(dataDir string) {
	lockFile, _ := os.ReadFile(filepath.Join(dataDir, "postmaster.pid"))
	if lines := strings.Split(string(lockFile), "\n"); len(lines) >= 7 {
		var key, id int
		if _, err := fmt.Sscan(lines[6], &key, &id); err == nil {
			_, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil)
		}
	}
}
