// Package postgres has the tests that are about PostgreSQL alone.
package postgres
