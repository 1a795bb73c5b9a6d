// Package postgres tests the PostgreSQL backend behind PgBouncer, with TLS and least rights,
// and on servers whose settings or clocks are against it.
package postgres
