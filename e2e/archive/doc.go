// Package archive tests mirror --archive, mirror --group and pull against real Kafka and a real S3 server.
// Start at replica_test.go, which has the commands that the tests run.
//
// The tests need Java, and SeaweedFS's weed on the PATH or named by TEST_WEED.
//
//	go test -tags kafka ./e2e/archive       # -v shows the request counts and the takeover times
//	go test -tags kafka,long ./e2e/archive  # adds a secured broker
package archive
