// Package kafkatest runs real Apache Kafka clusters on loopback, for tests and
// benchmarks. It needs Java 17 and, for the first use of a version, Maven.
//
// Tests that start a cluster carry the build tag "kafka", and the longer ones
// "kafka && long". They fail, and never skip, when a cluster cannot start.
package kafkatest
