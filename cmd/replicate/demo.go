package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v2"
)

const (
	demoTopic      = "orders"
	demoPartitions = 3
)

func demoCommand() *cli.Command {
	return &cli.Command{
		Name:        "demo",
		Usage:       "mirror and inspect an embedded cluster, leaving nothing behind",
		Description: "replicate demo",
		Action:      demo,
	}
}

func demo(c *cli.Context) error {
	temporary, err := os.MkdirTemp("", "replicate-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temporary)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(demoPartitions, demoTopic))
	if err != nil {
		return err
	}
	defer cluster.Close()
	broker := cluster.ListenAddrs()[0]

	// Mirror would take the user's own variables for flags.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "REPLICATE_") {
			_ = os.Unsetenv(name)
		}
	}
	mirror := []string{"mirror", "-b", broker, "-t", demoTopic, "--once"}
	produced := 0
	for _, step := range []struct {
		story   string
		produce int
		command []string
	}{
		{"Produce 3,000 records to an embedded cluster, and mirror them.", 3000, mirror},
		{"The mirror has stopped. Produce 600 more: it resumes from its checkpoint.", 600, mirror},
		{"The store answers without the cluster.", 0, []string{"offsets"}},
		{"Each record has the offset that it has in Kafka.", 0, []string{"dump", "-t", demoTopic, "-p", "0", "-o", "-2", "-f", `%o %k %v\n`}},
	} {
		if err := produceOrders(c.Context, broker, produced, step.produce); err != nil {
			return err
		}
		produced += step.produce
		shown := slices.Clone(step.command)
		if last := &shown[len(shown)-1]; strings.Contains(*last, " ") {
			*last = "'" + *last + "'"
		}
		fmt.Fprintf(c.App.Writer, "# %s\n$ replicate %s\n", step.story, strings.Join(shown, " "))
		args := slices.Concat([]string{"replicate"}, step.command, []string{"-d", filepath.Join(temporary, "store"), "--log-level", "warn"})
		if code := run(c.Context, args, c.App.Reader, c.App.Writer, c.App.ErrWriter); code != 0 {
			return fmt.Errorf("%s exited with %d", step.command[0], code)
		}
		fmt.Fprintln(c.App.Writer)
	}
	fmt.Fprintln(c.App.Writer, "# Now with your own cluster: replicate mirror -b HOST:PORT -t TOPIC")
	return nil
}

func produceOrders(ctx context.Context, broker string, first, count int) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(broker), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		return err
	}
	defer client.Close()
	var records []*kgo.Record
	for n := first; n < first+count; n++ {
		records = append(records, &kgo.Record{
			Topic: demoTopic, Partition: int32(n % demoPartitions),
			Key: fmt.Appendf(nil, "order-%d", n), Value: fmt.Appendf(nil, `{"order":%d,"cents":%d}`, n, 500+n*37%9000),
		})
	}
	return client.ProduceSync(ctx, records...).FirstErr()
}
