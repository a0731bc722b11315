// Package serve tests the commands serve and groups with real clients. What a client reads from a served store must
// equal what it reads from the real broker that the store was mirrored from. The tests need Java and kcat.
//
//	go test -tags kafka ./e2e/serve
//	go test -tags kafka,long ./e2e/serve    # Also with old Kafka releases as the source.
//
// Start at TestWithRealClients. docs/performance.md has the command for the benchmark.
package serve
