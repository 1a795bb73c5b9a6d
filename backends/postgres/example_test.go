package postgres_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/postgres"
)

func ExampleFromConfig() {
	ctx := context.Background()
	config, err := pgx.ParseConfig("host=localhost dbname=shop") // or a pool's Config().ConnConfig
	if err != nil {
		log.Fatal(err)
	}
	session, err := coord.OpenDriver(ctx, postgres.FromConfig(config), coord.WithNamespace("/billing"))
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()
}
