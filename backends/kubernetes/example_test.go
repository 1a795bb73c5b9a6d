package kubernetes_test

import (
	"context"
	"log"
	"net/http"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/kubernetes"
)

func ExampleFromClient() {
	ctx := context.Background()
	// With client-go, these are rest.HTTPClientFor(config) and config.Host.
	client, host := http.DefaultClient, "http://127.0.0.1:8001"

	cluster := kubernetes.FromClient(client, host, kubernetes.Options{Namespace: "billing"})
	session, err := coord.OpenDriver(ctx, cluster)
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()
}
