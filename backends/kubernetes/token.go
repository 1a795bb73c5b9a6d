package kubernetes

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	maxTokenFile = 64 << 10
	// tokenAge is how long a file's token is used unread. The kubelet replaces one at
	// least two minutes before it expires.
	tokenAge = time.Minute
)

// A token is the bearer token of a client, if it has one.
type token struct {
	file string // empty unless it can be read again

	mu     sync.Mutex
	text   string
	readAt time.Time
}

func newToken(inline, file string) (t *token, err error) {
	t = &token{readAt: time.Now()}
	switch {
	case inline != "" && file != "":
		return nil, errors.New(`URL parameter "token_file" is given together with the token itself`)
	case inline != "":
		t.text, err = parseToken(inline)
	case file != "":
		t.text, err = readToken(file)
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() { // A pipe could block.
			t.file = file
		}
	}
	return t, err
}

func readToken(file string) (string, error) {
	f, err := os.Open(file)
	if err != nil {
		return "", fmt.Errorf("read the token file: %w", err)
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxTokenFile+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("read the token file: %w", err)
	case len(content) > maxTokenFile:
		return "", fmt.Errorf("the token file is too large: the limit is %d bytes", maxTokenFile)
	}
	return parseToken(string(content))
}

// parseToken drops what an editor may have put around a token. Its errors quote none of it.
func parseToken(text string) (string, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	switch {
	case text == "":
		return "", errors.New("the token is empty")
	case strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", errors.New("the token is not one word of printable ASCII")
	}
	return text, nil
}

func (t *token) current() string { return t.noOlderThan(tokenAge) }

// replaced reports whether there is a newer token than one that was turned away.
func (t *token) replaced(rejected string) bool { return t.noOlderThan(0) != rejected }

// noOlderThan keeps the last token if the file is unreadable, as it may be while it is replaced.
func (t *token) noOlderThan(age time.Duration) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.file != "" && time.Since(t.readAt) >= age {
		if text, err := readToken(t.file); err == nil {
			t.text, t.readAt = text, time.Now()
		}
	}
	return t.text
}
