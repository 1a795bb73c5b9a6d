// Package security tests each backend against a server that demands TLS, a client
// certificate and credentials, with the least rights that docs/security.md states.
package security
