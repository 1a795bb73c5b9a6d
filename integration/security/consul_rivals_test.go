package security

import (
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestConsulSpellingsWithTheDocumentedRights(t *testing.T) {
	on(t, onlyConsul, func(s scene) {
		admin := s.url(account{secret: s.Server.Credentials().Token})
		admin.Path = ""
		outer := s.open(admin).Mutex(s.Namespace + path)

		hold := s.lock(s.open(s.url(s.newAccount())))
		s.WantErr(fixture.ErrOf(outer.Lock(s.Ctx)), coord.ErrRefused)
		s.Must(hold.Release())

		s.Must(fixture.ErrOf(outer.Lock(s.Ctx)))
		a := s.consulAccount(consulSessionRule + `key_prefix "_coord/lines` + s.Namespace + `/" { policy = "read" }` + "\n")
		s.WantErr(s.firstError(s.url(a)), coord.ErrRefused)
	})
}

// Consul asks for the right to write a key before it checks that the key is absent.
func TestConsulLockOnAKeyThatMayNotBeWritten(t *testing.T) {
	on(t, onlyConsul, func(s scene) {
		s.open(s.url(s.newAccount())) // It registers the node.
		withJobs := func(policy string) coord.Session {
			return s.open(s.url(s.consulAccount(consulSessionRule + s.keyRule("key_prefix", "/jobs/", policy))))
		}
		for _, policy := range []string{"deny", "read"} {
			s.Must(s.lock(withJobs(policy)).Release())
		}

		admin, err := s.Server.ConsulClient()
		s.Must(err)
		stock, err := admin.LockOpts(&api.LockOptions{Key: s.Namespace[1:] + path})
		s.Must(err)
		s.Must(fixture.ErrOf(stock.Lock(s.Ctx.Done())))
		s.WantErr(fixture.ErrOf(withJobs("read").Mutex(path).Lock(s.Ctx)), coord.ErrRefused)
		s.Must(stock.Unlock())
	})
}

func TestConsulAgentNamedCoordThatTheTokenMayNotSee(t *testing.T) {
	t.Parallel()
	s := sceneOn(t, testserver.New(t, testserver.Consul, testserver.Options{Secure: true, Args: []string{"-node=coord"}}))
	s.WantErr(fixture.ErrOf(s.tryOpen(s.url(s.consulAccount(consulSessionRule)))), coord.ErrRefused)
}
