// Package s3test runs a real S3 server, SeaweedFS, on loopback, and proxies that watch or break the way to it.
//
// Start at [Start] and [Server.Proxy]. The package needs a Unix system, and weed on the PATH or named by
// TEST_WEED.
package s3test
