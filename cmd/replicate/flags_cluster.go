package main

import (
	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/kafka/clientconfig"
)

// clusterFlags say how to reach a cluster. Their names are those of Kafka's own tools, and their aliases kcat's.
func clusterFlags() []cli.Flag {
	return []cli.Flag{
		listFlag("bootstrap-server", "b", "the cluster's brokers as `HOST:PORT`, separated by commas"),
		&cli.StringFlag{
			Name:      "command-config",
			Aliases:   []string{"F", "consumer.config"},
			Usage:     "read client settings, such as TLS and SASL, from a Java or librdkafka properties `FILE`",
			TakesFile: true,
		},
		listFlag("command-property", "X", "one client setting as `KEY=VALUE`, which overrides the file's; repeatable"),
	}
}

// namesCluster reports whether any of clusterFlags was given.
func namesCluster(c *cli.Context) bool {
	return c.IsSet("bootstrap-server") || c.IsSet("command-config") || c.IsSet("command-property")
}

// loadSettings reads clusterFlags and the file that they name, and logs any warnings about the settings.
func loadSettings(c *cli.Context) (*clientconfig.Settings, error) {
	sources := clientconfig.Sources{
		File:       c.String("command-config"),
		Properties: c.StringSlice("command-property"),
		Bootstrap:  c.StringSlice("bootstrap-server"),
		Labels:     clientLabels,
	}
	settings, err := clientconfig.Load(sources)
	if err != nil {
		// With a file, the mistake need not be on the command line.
		if sources.File != "" {
			return nil, err
		}
		return nil, usageIfMistyped(err)
	}

	for _, warning := range settings.Warnings {
		consoleOf(c).Warn(warning)
	}
	return settings, nil
}
