// Package store keeps Kafka logs in Pebble, byte for byte and at their own offsets.
//
// A [View] reads a store at one instant, and neither needs nor blocks the process that writes it.
// A [Store] writes one, and only one process may have it open. To mirror into a store, see package fetcher.
//
// This package is the API that every later release keeps. The work is done in internal/logstore, and
// the types are declared again here, so that a change inside cannot become a promise by accident.
package store
