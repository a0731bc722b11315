// Package e2e tests the built binary against real Kafka brokers. It needs Java, and Maven to download them.
//
//	go test -tags kafka ./e2e
//	go test -tags kafka,long -timeout 40m ./e2e    # adds old releases and the chaos run
//
// The chaos run takes -chaos.duration and -chaos.seed. The full-disk tests mount a tmpfs, so they
// run only on Linux and as root.
//
// A test writes to a topic (topic_test.go), runs commands on a replica (replica_test.go), and compares the store
// with the broker's own files. A proxy (proxy_test.go) lets it watch and disturb the traffic between the two.
package e2e
