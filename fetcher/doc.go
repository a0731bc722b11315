// Package fetcher follows Kafka partitions into a store, as a broker's replica fetcher follows a leader.
//
// It fetches as a consumer, so Read and Describe on the topics are all that it needs. Start at [New].
//
// This package is the API that every later release keeps. The work is done in internal/follower, and
// the types are declared again here, so that a change inside cannot become a promise by accident.
package fetcher
