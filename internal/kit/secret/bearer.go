package secret

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/workers"
	"github.com/coord/coord/internal/wait"
)

const (
	// How long a token is used before its file is read, or its function asked, again.
	fileAge, answerAge = time.Second, time.Minute
	// askPause is the least time between a function's calls, while a server turns requests away.
	askPause = 250 * time.Millisecond
	// askLimit bounds a function's call, which no one caller owns.
	askLimit = 30 * time.Second
)

// A Bearer is a token that is sent with every HTTP request. A nil Bearer has none.
// Once it has a token, no caller of Current waits for the next one.
type Bearer struct {
	fetch      func(context.Context) (string, error)
	age, pause time.Duration

	ctx     context.Context // ends with Close
	fetches *workers.Group

	mu        sync.Mutex
	token     string
	err       error         // of the last fetch
	fetchedAt time.Time     // when that ended
	ended     int           // how many fetches have ended
	fetching  chan struct{} // closed when the fetch that is under way ends; nil if none is
}

// NewBearer returns the token that is text, or is in file, or else that ask gives. With
// none of them it returns nil. It drops the white space around a token, and its errors
// quote none of one.
func NewBearer(text string, file File, ask func(context.Context) (string, error)) (*Bearer, error) {
	b := &Bearer{age: fileAge, fetchedAt: time.Now()}
	var err error
	switch {
	case text != "" && file.Path != "":
		return nil, fmt.Errorf("%s is given together with the token itself", file.NamedBy)
	case text != "":
		b.token, err = parseToken(text)
	case file.Path != "":
		read := file.reader(maxSecretFile)
		b.fetch = func(context.Context) (string, error) {
			content, err := read()
			if err != nil {
				return "", err
			}
			return parseToken(string(content))
		}
		b.token, err = b.fetch(context.Background())
	case ask != nil:
		b.age, b.pause = answerAge, askPause
		b.fetch = func(ctx context.Context) (string, error) {
			answer, err := ask(ctx)
			if err != nil {
				return "", driver.NotApplied(err)
			}
			if answer, err = parseToken(answer); err != nil {
				return "", fmt.Errorf("%w: WithSecret: %w", driver.ErrDenied, err)
			}
			return answer, nil
		}
	default:
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	b.fetches, b.ctx = workers.New()
	return b, nil
}

func parseToken(text string) (string, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, byteOrderMark))
	switch {
	case text == "":
		return "", errors.New("the token is empty")
	case strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return "", errors.New("the token has a line break or another control character")
	}
	return text, nil
}

// Current returns the token to send. After an error, the request must not be sent;
// the error says that it took no effect.
func (b *Bearer) Current(ctx context.Context) (string, error) {
	if b == nil {
		return "", nil
	}
	b.mu.Lock()
	token := b.token
	if token != "" && b.fetch != nil && time.Since(b.fetchedAt) >= b.age {
		b.startFetch()
	}
	b.mu.Unlock()
	if token != "" {
		return token, nil
	}
	return b.await(ctx, "")
}

// Replaced reports whether there is a newer token than one that a server has turned
// away. It reads the file, or asks the function, to find out.
func (b *Bearer) Replaced(ctx context.Context, rejected string) bool {
	if b == nil || b.fetch == nil {
		return false
	}
	token, _ := b.await(ctx, rejected) // After an error there is no token.
	return token != "" && token != rejected
}

// await returns the token after a fetch, unless it is already another than stale.
func (b *Bearer) await(ctx context.Context, stale string) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	enough := b.ended + 1
	if b.fetching != nil && stale != "" { // That fetch may have begun before the token was replaced.
		enough++
	}
	for b.token == stale && b.ended < enough && ctx.Err() == nil && b.ctx.Err() == nil {
		done := b.startFetch()
		b.mu.Unlock()
		_ = wait.For(ctx, done)
		b.mu.Lock()
	}
	if b.token != "" {
		return b.token, nil
	}
	return "", driver.NotApplied(errors.Join(b.err, ctx.Err(), b.ctx.Err()))
}

// startFetch returns a channel that is closed when the fetch that is under way has ended. A fetch
// that fails leaves the last token in use. The caller holds b.mu.
func (b *Bearer) startFetch() <-chan struct{} {
	if b.fetching != nil {
		return b.fetching
	}
	var pause time.Duration
	if b.token != "" {
		pause = b.pause - time.Since(b.fetchedAt)
	}
	started := b.fetches.Go(func() {
		_ = wait.Sleep(b.ctx, pause)
		ctx, cancel := context.WithTimeout(b.ctx, askLimit)
		defer cancel()
		token, err := b.fetch(ctx)
		b.mu.Lock()
		defer b.mu.Unlock()
		close(b.fetching)
		if b.err, b.fetchedAt, b.fetching = err, time.Now(), nil; err == nil {
			b.token = token
		}
		b.ended++
	})
	if !started {
		return b.ctx.Done()
	}
	b.fetching = make(chan struct{})
	return b.fetching
}

// Close ends any call of the function, and waits for it.
func (b *Bearer) Close() {
	if b != nil {
		b.fetches.Close()
	}
}
