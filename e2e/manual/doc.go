// Package manual runs the commands of the README, the tutorial and the runbooks on real Kafka and a real
// S3 server, and holds their output against what the pages show.
//
// Start at pages_test.go, which sets the scene for each page. The tests need the build tag "kafka".
package manual
