package driver_test

import (
	"crypto/tls"
	"errors"
	"net"
	"testing"

	"github.com/coord/coord/driver"
)

// Drivers take ErrDenied from NotSent as proof that no request got through.
func TestNotSentDeniesOnlyAFailedHandshake(t *testing.T) {
	if err := driver.NotSent(tls.RecordHeaderError{Conn: &net.TCPConn{}}); !errors.Is(err, driver.ErrDenied) {
		t.Errorf("a server without TLS gives %v", err)
	}
	if err := driver.NotSent(tls.RecordHeaderError{}); errors.Is(err, driver.ErrDenied) {
		t.Errorf("a record that was damaged later gives %v", err)
	}
}
