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
		Action:      runDemo,
	}
}

// demoStep is one command of the demo.
type demoStep struct {
	caption   string   // Printed above the command.
	newOrders int      // How many records to produce before the command runs.
	arguments []string // What follows "replicate", as the user would type it.
}

func demoSteps(broker string) []demoStep {
	mirrorOnce := []string{"mirror", "-b", broker, "-t", demoTopic, "--once"}
	return []demoStep{
		{
			caption:   "Produce 3,000 records to an embedded cluster, and mirror them.",
			newOrders: 3000,
			arguments: mirrorOnce,
		},
		{
			caption:   "The mirror has stopped. Produce 600 more: it resumes from its checkpoint.",
			newOrders: 600,
			arguments: mirrorOnce,
		},
		{
			caption:   "The store answers without the cluster.",
			arguments: []string{"offsets"},
		},
		{
			caption:   "Each record has the offset that it has in Kafka.",
			arguments: []string{"dump", "-t", demoTopic, "-p", "0", "-o", "-2", "-f", `%o %k %v\n`},
		},
	}
}

func runDemo(c *cli.Context) error {
	temporaryDir, err := os.MkdirTemp("", "replicate-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temporaryDir)
	storeDir := filepath.Join(temporaryDir, "store")

	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(demoPartitions, demoTopic))
	if err != nil {
		return err
	}
	defer cluster.Close()
	broker := cluster.ListenAddrs()[0]

	unsetFlagVariables()

	produced := 0
	for _, step := range demoSteps(broker) {
		if err := produceOrders(c.Context, broker, produced, step.newOrders); err != nil {
			return err
		}
		produced += step.newOrders

		if err := step.showAndRun(c, storeDir); err != nil {
			return err
		}
	}
	fmt.Fprintln(c.App.Writer, "# Now with your own cluster: replicate mirror -b HOST:PORT -t TOPIC")
	return nil
}

// unsetFlagVariables keeps the user's own settings from the demo's commands, which would take them for flags.
func unsetFlagVariables() {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "REPLICATE_") {
			_ = os.Unsetenv(name)
		}
	}
}

// showAndRun prints the step's command, and runs the command in this process.
func (s demoStep) showAndRun(c *cli.Context, storeDir string) error {
	fmt.Fprintf(c.App.Writer, "# %s\n$ %s\n", s.caption, s.commandLine())

	unshownFlags := []string{"-d", storeDir, "--log-level", "warn"}
	args := slices.Concat([]string{"replicate"}, s.arguments, unshownFlags)
	exitCode := run(c.Context, args, c.App.Reader, c.App.Writer, c.App.ErrWriter)
	if exitCode != 0 {
		return fmt.Errorf("the demo cannot go on, because its %s command exited with %d", s.arguments[0], exitCode)
	}

	fmt.Fprintln(c.App.Writer)
	return nil
}

// commandLine returns the step's command as it would be typed in a shell.
func (s demoStep) commandLine() string {
	words := []string{"replicate"}
	for _, argument := range s.arguments {
		if strings.Contains(argument, " ") {
			argument = "'" + argument + "'"
		}
		words = append(words, argument)
	}
	return strings.Join(words, " ")
}

// produceOrders produces the orders that are numbered from first on, to each partition in turn.
func produceOrders(ctx context.Context, broker string, first, count int) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(broker), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		return err
	}
	defer client.Close()

	var records []*kgo.Record
	for order := first; order < first+count; order++ {
		// The prices only have to look varied, and to be the same in every run.
		cents := 500 + order*37%9000
		records = append(records, &kgo.Record{
			Topic:     demoTopic,
			Partition: int32(order % demoPartitions),
			Key:       fmt.Appendf(nil, "order-%d", order),
			Value:     fmt.Appendf(nil, `{"order":%d,"cents":%d}`, order, cents),
		})
	}
	return client.ProduceSync(ctx, records...).FirstErr()
}
