// Package secret reads passwords, tokens and certificates from files that are
// replaced while a program runs.
//
// The first reading of a file must succeed. After that, a file that is missing,
// empty or unusable counts as unchanged, since it may be in the middle of being
// replaced. A pipe is read only once.
package secret

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// The largest files. A system's whole bundle of authorities has about a quarter of a MiB.
const (
	maxSecretFile = 64 << 10
	maxPEMFile    = 4 << 20
)

// byteOrderMark is what some Windows editors put at the start of a text file.
const byteOrderMark = "\ufeff"

// ErrEmpty is in the error for a file that has nothing but white space.
var ErrEmpty = errors.New("an empty file")

// A File is the name of a file. One with no Path stands for none.
type File struct {
	Path string
	// NamedBy is the subject of errors: a URL's parameter or a variable, for example.
	NamedBy string
}

// Param returns the file that a URL's parameter names.
func Param(name, path string) File { return File{path, fmt.Sprintf("URL parameter %q", name)} }

// Env returns the file that an environment variable names, if it is set.
func Env(variable string) File { return File{os.Getenv(variable), variable} }

// Password returns a function that gives the password that is in the file at the
// time. Any character may be part of one, so only the final line breaks are dropped.
func (f File) Password() (func() string, error) {
	read := f.reader(maxSecretFile)
	return lastGood(func() (string, error) {
		content, err := read()
		return strings.TrimRight(string(content), "\r\n"), err
	})
}

// reader returns a function that reads the file. It is not safe for concurrent use.
func (f File) reader(limit int) func() ([]byte, error) {
	path := f.Path
	if absolute, err := filepath.Abs(path); err == nil { // The program may change its directory.
		path = absolute
	}
	var last []byte
	return func() ([]byte, error) {
		if last != nil {
			if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // To open a pipe could block.
				return last, nil
			}
		}
		content, err := readAtMost(path, limit+1)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s names a file that cannot be read: %w", f.NamedBy, err)
		case len(content) > limit:
			return nil, fmt.Errorf("%s names a file that is too large: the limit is %d bytes", f.NamedBy, limit)
		case len(bytes.TrimSpace(withoutMark(content))) == 0:
			return nil, fmt.Errorf("%s names %w", f.NamedBy, ErrEmpty)
		}
		last = content
		return content, nil
	}
}

// readAtMost does not ask for the size, since a pipe or a device has none.
func readAtMost(path string, n int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, int64(n)))
}

func withoutMark(content []byte) []byte { return bytes.TrimPrefix(content, []byte(byteOrderMark)) }

// lastGood calls load, and returns a function that calls it again. That function
// gives the previous value whenever load fails.
func lastGood[T any](load func() (T, error)) (func() T, error) {
	last, err := load()
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	return func() T {
		mu.Lock()
		defer mu.Unlock()
		if value, err := load(); err == nil {
			last = value
		}
		return last
	}, nil
}
