// Package interop tests that this library shares locks, elections, nodes and
// recipes with Java Curator and with each server's stock Go client.
package interop
