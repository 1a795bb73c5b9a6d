// Package gateways tests the backends behind proxies that give answers of their own.
package gateways
