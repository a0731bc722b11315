package fetcher_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/fetcher"
	"replicate.example/replicate/store"
)

// This embeds a mirror, and then reads its store as any other process could.
func Example() {
	ctx := context.Background()
	brokers, stop := clusterWithOrders(ctx, "tea", "milk")
	defer stop()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)

	s, err := store.Open(dir, store.Options{})
	check(err)
	manager, err := fetcher.New(s, fetcher.Config{
		Client: []kgo.Opt{kgo.SeedBrokers(brokers...)},
		Topics: []string{"orders"},
	})
	check(err)
	check(manager.CatchUp(ctx, 30*time.Second)) // Follow would go on until ctx ends.
	check(s.Close())

	view, err := store.OpenView(dir)
	check(err)
	defer view.Close()
	logs, err := view.Logs()
	check(err)
	for _, l := range logs {
		for record, err := range view.Records(l, l.LogStart, l.LogEnd, store.ReadCommitted) {
			check(err)
			fmt.Printf("%s at %d: %s\n", l.Identity, record.Offset, record.Value)
		}
	}
	// Output:
	// orders-0 at 0: tea
	// orders-0 at 1: milk
}

func clusterWithOrders(ctx context.Context, values ...string) (brokers []string, stop func()) {
	cluster, err := kfake.NewCluster(kfake.SeedTopics(1, "orders"))
	check(err)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.DefaultProduceTopic("orders"))
	check(err)
	defer client.Close()
	for _, value := range values {
		check(client.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr())
	}
	return cluster.ListenAddrs(), cluster.Close
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
