// Package sessions tests how sessions open, last and close: with mistyped addresses,
// silent hosts and slow links, and on servers that are restored or wiped.
package sessions
