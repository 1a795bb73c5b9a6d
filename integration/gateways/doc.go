// Package gateways tests the backends behind proxies that give answers of their own,
// or break a connection at a chosen request.
package gateways
