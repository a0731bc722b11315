// Package serve tests serve and groups with real clients, against what they read from real brokers.
// It needs Java and kcat.
//
//	go test -tags kafka ./e2e/serve
//	go test -tags kafka,long ./e2e/serve    # adds old releases
//
// docs/serving.md has the command for the benchmark.
package serve
