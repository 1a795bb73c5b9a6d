package zookeeper

import (
	"cmp"
	"context"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// askEvery spaces out the calls of a program's function while all is well, since they may be dear.
const askEvery = time.Minute

var errNewPassword = unavailable("the call was denied before the new password had been presented")

// present logs in with all the passwords, unless the link has them. It does not wait, since
// a server reads the logins before any later request. The caller holds l.mu.
func (l *lease) present(k *link) {
	bodies, changes := l.keys.logins()
	if changes == k.presented {
		return
	}
	k.presented, l.presented = changes, changes
	for _, body := range bodies {
		login := newCall()
		k.wire.ask(opAuth, body, func(_ []byte, err error) { login.finish(err) })
		k.login = login
	}
	k.watches.fireAll() // Newer servers drop the events of a node that the connection may not read.
}

// awaitLogin ends the opening of a lease that has a user.
func (l *lease) awaitLogin(ctx context.Context, k *link) error {
	l.mu.Lock()
	login := k.login
	l.mu.Unlock()
	err := cmp.Or(l.readNamespace(ctx), k.wait(ctx, login))
	if login.failed() { // The server also hangs up then, which says less.
		return login.err
	}
	return err
}

// readNamespace learns which of the user's passwords new nodes are to serve.
func (l *lease) readNamespace(ctx context.Context) error {
	if !l.private {
		return nil
	}
	var acl []zk.ACL
	password := l.keys.current()
	err := l.do(ctx, vital, nil, l.getACL(l.full("/"), &acl, new(*zk.Stat)))
	if err == nil || driverr.Is(err, driver.ErrNoNode, driver.ErrDenied) {
		l.keys.sawNamespace(acl, password)
		return nil
	}
	return err
}

// passwordsPresented returns a number that rises whenever the lease has presented a new password.
func (l *lease) passwordsPresented() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.presented
}

// lookForPassword presents the password as it is now, unless a look has begun since a given time.
func (l *lease) lookForPassword(ctx context.Context, since time.Time) {
	ctx, cancel := context.WithTimeout(ctx, l.hello.timeout/3)
	defer cancel()
	if l.looking.Take(ctx) != nil {
		return
	}
	defer l.looking.Free()
	if l.looked.After(since) {
		return
	}
	l.looked = time.Now()
	_ = l.refreshKeys(ctx) // There is an earlier password.
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.link != nil {
		l.present(l.link)
	}
}

// reconsider turns the denial of a call into a reason to try again, if there is a newer password.
func (l *lease) reconsider(ctx context.Context, denial error, presented int) error {
	if l.cfg.Files.Password == nil && l.cfg.Secret == nil {
		return denial
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.dialing, cancel)()
	if l.lookForPassword(ctx, time.Now()); l.passwordsPresented() == presented {
		return denial
	}
	_ = l.readNamespace(ctx) // It may have dropped the old password. If this fails, followPassword sees to it.
	return errNewPassword
}

// followPassword keeps up with rotations until the lease ends, since a connection can outlast many.
func (l *lease) followPassword() {
	ticks := time.NewTicker(l.hello.timeout / 10)
	defer ticks.Stop()
	for warned := false; ; {
		select {
		case <-ticks.C:
		case <-l.dialing.Done():
			return
		}
		since := time.Now()
		if l.cfg.Files.Password == nil {
			since = since.Add(-askEvery)
		}
		l.lookForPassword(l.dialing, since)
		if l.readNamespace(l.dialing) != nil {
			continue
		}
		relies := l.keys.reliesOnEarlier()
		if relies && !warned {
			l.cfg.Logger.Warn("the ACL of the namespace lacks the current password, so a restarted process may be denied", "user", l.cfg.User)
		}
		warned = relies
	}
}
