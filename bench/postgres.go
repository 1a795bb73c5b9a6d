package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/coord/coord/rig/testserver"
)

// postgres prints its own tables, and is not in the chart: one of its other locks is no library's.
func postgres(ctx context.Context) error {
	if !wants(testserver.Postgres) || !slices.ContainsFunc(loads, load.chosen) {
		return nil
	}
	fmt.Print("\n", tableHead)
	cells, err := measure(ctx, testserver.Postgres)
	if err != nil {
		return fmt.Errorf("%s: %w", testserver.Postgres, err)
	}
	fmt.Print("\n", ratioTable(cells))
	return nil
}

func connectPostgres(ctx context.Context, r *rig, addr string) (*pgx.Conn, error) {
	conn, err := pgx.Connect(ctx, r.URLAt([]string{addr}, ""))
	if err == nil {
		r.atClose(func() { _ = conn.Close(ctx) })
	}
	return conn, err
}

// openLockRow returns a lock of the kind that libraries such as cirello.io/pglock keep in a table. It
// draws a number, and then claims and frees a row in a transaction each. Whoever finds the
// row taken looks again after a whole lease.
func openLockRow(ctx context.Context, r *rig, addr string) (stockClient, error) {
	conn, err := connectPostgres(ctx, r, addr)
	if err != nil {
		return stockClient{}, err
	}
	_, err = conn.Exec(ctx, `SET client_min_messages = warning; CREATE SCHEMA IF NOT EXISTS bench;
		CREATE TABLE IF NOT EXISTS bench.locks (path text PRIMARY KEY, number bigint); CREATE SEQUENCE IF NOT EXISTS bench.numbers`)
	transact := func(sql string, args ...any) (changed bool, err error) {
		err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			result, err := tx.Exec(ctx, sql, args...)
			changed = result.RowsAffected() > 0
			return err
		})
		return changed, err
	}
	return stockClient{
		lock: func(waiting context.Context, path string) (func() error, error) {
			var number int64
			if err := conn.QueryRow(ctx, "SELECT nextval('bench.numbers')").Scan(&number); err != nil {
				return nil, err
			}
			won, err := transact("INSERT INTO bench.locks VALUES ($1, $2) ON CONFLICT DO NOTHING", path, number)
			if err == nil && !won {
				<-waiting.Done() // A lease is longer than a turn.
				err = waiting.Err()
			}
			return func() error {
				_, err := transact("DELETE FROM bench.locks WHERE path = $1 AND number = $2", path, number)
				return err
			}, err
		},
		write: func(ctx context.Context, value string) error {
			_, err := conn.Exec(ctx, "INSERT INTO bench.locks VALUES ($1)", value)
			return err
		},
	}, err
}

// The two simplest locks that PostgreSQL has. An advisory lock writes nothing, gives no token and tells
// a holder nothing. A lease row cannot be waited for.
const (
	advisoryLock = "pg_advisory_lock"
	takeAdvisory = "SELECT pg_advisory_lock(hashtext($1))"
	freeAdvisory = "SELECT pg_advisory_unlock(hashtext($1))"

	leaseRow = "a lease row"
	takeRow  = "INSERT INTO bench.leases VALUES ($1, now() + '15 s')"
	freeRow  = "DELETE FROM bench.leases WHERE path = $1"

	poolSize = 20
)

// openPool returns a lock that runs one statement to take it and one to free it. A holder keeps its
// connection, as an advisory lock demands.
func openPool(ctx context.Context, r *rig, addr string, size int, take, free string) (locker, error) {
	pool := make(chan *pgx.Conn, size)
	for range size {
		conn, err := connectPostgres(ctx, r, addr)
		if err == nil {
			_, err = conn.Exec(ctx, `SET client_min_messages = warning; CREATE SCHEMA IF NOT EXISTS bench;
				CREATE TABLE IF NOT EXISTS bench.leases (path text PRIMARY KEY, expires timestamptz)`)
		}
		if err != nil {
			return nil, err
		}
		pool <- conn
	}
	// The statements outlast a turn's context, since a cancel would close the connection.
	return func(_ context.Context, path string) (func() error, error) {
		conn := <-pool
		if _, err := conn.Exec(ctx, take, path); err != nil {
			pool <- conn
			return nil, err
		}
		return func() error {
			_, err := conn.Exec(ctx, free, path)
			pool <- conn
			return err
		}, nil
	}, nil
}
