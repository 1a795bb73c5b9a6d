package coord

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/coord/coord/internal/address"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/setup"
)

// An Option configures a session.
type Option func(*config) error

type config struct{ settings setup.Settings }

// WithNamespace puts every path under a prefix, as a URL's namespace does.
// It is an error for the URL to name another.
func WithNamespace(namespace string) Option {
	return func(c *config) (err error) {
		c.settings.Driver.Namespace, err = address.CleanNamespace(namespace)
		return err
	}
}

// WithSessionTimeout sets how long a silent client keeps its holds, from 100 ms
// to 24 hours. The server may grant another timeout. The URL's session_timeout
// takes precedence.
func WithSessionTimeout(d time.Duration) Option {
	return func(c *config) error {
		c.settings.Core.SessionTimeout = d
		return positive("session timeout", d)
	}
}

// WithConnectTimeout sets how long [Open], and each attempt at an operation,
// waits for a connection. The URL's connect_timeout takes precedence.
func WithConnectTimeout(d time.Duration) Option {
	return func(c *config) error {
		c.settings.Core.ConnectTimeout = d
		return positive("connect timeout", d)
	}
}

// WithStopMargin sets how long before its Deadline a hold's context ends when
// the lease cannot be renewed. It is the holder's time to stop: a tenth of the
// session timeout by default, and a third at most.
func WithStopMargin(d time.Duration) Option {
	return func(c *config) error {
		c.settings.Core.Margin = d
		return positive("stop margin", d)
	}
}

// WithRetryPolicy sets how operations are retried while the backend is
// unavailable. The default is BoundedExponentialBackoff(100ms, 5s, 10).
func WithRetryPolicy(policy RetryPolicy) Option {
	return func(c *config) error {
		c.settings.Core.Retry = policy
		return checkPolicy(policy)
	}
}

// WithLogger logs the session's events. The default, and nil, is silence.
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) error {
		c.settings.Core.Log = logger
		return nil
	}
}

// WithTLS secures the connections. It is an error for the URL to have tls
// parameters too.
func WithTLS(cfg *tls.Config) Option {
	return func(c *config) error {
		if cfg == nil {
			return errors.New("the TLS configuration is nil")
		}
		c.settings.Driver.TLS = cfg.Clone()
		return nil
	}
}

// WithSecret supplies a password that changes, as the tokens of Amazon RDS do. On Consul
// and Kubernetes it supplies the token. A password or token in the URL takes precedence.
//
// The session calls secret with a server's host:port before each login there. ZooKeeper and
// etcd have one password for all servers, and always pass the first host. A token is asked
// for once a minute, and when a server turns it away. Calls may overlap, and must return
// when ctx ends. If one fails, the session tries the last secret that it was given.
func WithSecret(secret func(ctx context.Context, host string) (string, error)) Option {
	return func(c *config) error {
		if secret == nil {
			return errors.New("the secret's function is nil")
		}
		c.settings.Secret = secret
		return nil
	}
}

// WithHook adds a function that hears of every [Event], with the values of the
// context of the call that led to it. It runs inside the session's calls and on
// its goroutines, on several at once. A slow hook delays those calls, later events
// and Close, but never a renewal or the end of a hold. To release or close anything,
// it must start a goroutine. It must not panic.
func WithHook(hook func(context.Context, Event)) Option {
	return func(c *config) error {
		if hook == nil {
			return errors.New("the hook is nil")
		}
		c.settings.Core.Hooks = append(c.settings.Core.Hooks, func(ctx context.Context, e core.Event) { hook(ctx, eventOf(e)) })
		return nil
	}
}

func positive(name string, d time.Duration) error {
	if d <= 0 {
		return fmt.Errorf("%s %v is not above zero", name, d)
	}
	return nil
}

// configure applies the options.
func configure(opts []Option) (setup.Settings, error) {
	var c config
	c.settings.Core.Retry = BoundedExponentialBackoff(100*time.Millisecond, 5*time.Second, 10)
	for _, opt := range opts {
		if opt == nil {
			return setup.Settings{}, errors.New("an option is nil")
		}
		if err := opt(&c); err != nil {
			return setup.Settings{}, err
		}
	}
	return c.settings, nil
}
