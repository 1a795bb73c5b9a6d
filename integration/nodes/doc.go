// Package nodes checks data nodes against real servers and their stock clients.
package nodes
