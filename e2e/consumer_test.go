//go:build kafka

package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/clitest"
)

const (
	readCommitted   = "read_committed"
	readUncommitted = "read_uncommitted"
)

// record is what a consumer and dump --json must agree on. Comparing deeply keeps null and empty apart.
type record struct {
	Offset, Timestamp int64
	TimestampType     string
	LeaderEpoch       int32
	Key, Value        []byte
	Headers           []kgo.RecordHeader
}

// requireSameAsConsumer compares a partition at both isolation levels.
func (r *replica) requireSameAsConsumer(partition int32) {
	r.t.Helper()
	for _, isolation := range []string{readCommitted, readUncommitted} {
		want := r.topic.consume(partition, isolation)
		if len(want) == 0 {
			r.t.Fatalf("a %s consumer reads nothing, so there is nothing to compare", isolation)
		}
		requireEqual(r.t, "dump --json at "+isolation, r.dumpRecords(partition, isolation), want)
	}
}

// poll reads a partition to its end, markers too. The record just before an open transaction must not be an
// aborted one, because poll would wait for that record for ever.
func (s *topic) poll(partition int32, isolation string) (records []*kgo.Record) {
	s.t.Helper()
	level := kgo.ReadUncommitted()
	list := s.admin.ListEndOffsets
	if isolation == readCommitted {
		level = kgo.ReadCommitted()
		list = s.admin.ListCommittedOffsets
	}
	end := s.offset(list, partition)
	consumer := s.newClient(kgo.FetchIsolationLevel(level), kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{s.name: {partition: kgo.NewOffset().AtStart()}}))
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Minute)
	defer cancel()
	for next := int64(0); next < end; {
		fetches := consumer.PollFetches(ctx)
		must(s.t, fetches.Err())
		for consumed := range fetches.RecordsAll() {
			records = append(records, consumed)
			next = consumed.Offset + 1
		}
	}
	return records
}

func (s *topic) consume(partition int32, isolation string) (records []record) {
	s.t.Helper()
	for _, consumed := range s.poll(partition, isolation) {
		if !consumed.Attrs.IsControl() {
			timestampType := map[int8]string{0: "create_time", 1: "log_append_time"}[consumed.Attrs.TimestampType()]
			headers := append([]kgo.RecordHeader(nil), consumed.Headers...)
			records = append(records, record{
				Offset:        consumed.Offset,
				Timestamp:     consumed.Timestamp.UnixMilli(),
				TimestampType: timestampType,
				LeaderEpoch:   consumed.LeaderEpoch,
				Key:           consumed.Key,
				Value:         consumed.Value,
				Headers:       headers,
			})
		}
	}
	return records
}

type jsonPair struct {
	Key           *string `json:"key"`
	KeyEncoding   string  `json:"key_encoding"`
	Value         *string `json:"value"`
	ValueEncoding string  `json:"value_encoding"`
}

type jsonRecord struct {
	jsonPair
	Offset        int64      `json:"offset"`
	Timestamp     int64      `json:"timestamp"`
	TimestampType string     `json:"timestamp_type"`
	LeaderEpoch   int32      `json:"leader_epoch"`
	Headers       []jsonPair `json:"headers"`
}

func (r *replica) dumpRecords(partition int32, isolation string) (records []record) {
	r.t.Helper()
	decode := func(text *string, encoding string) []byte {
		if text == nil {
			return nil
		}
		if encoding == "utf8" {
			return []byte(*text)
		}
		data, err := base64.StdEncoding.DecodeString(*text)
		must(r.t, err)
		return data
	}

	dump := r.command("dump", "-p", fmt.Sprint(partition), "--isolation-level", isolation)
	for _, line := range clitest.JSON[jsonRecord](r.t, dump...) {
		var headers []kgo.RecordHeader
		for _, h := range line.Headers {
			headers = append(headers, kgo.RecordHeader{Key: *h.Key, Value: decode(h.Value, h.ValueEncoding)})
		}
		records = append(records, record{
			Offset:        line.Offset,
			Timestamp:     line.Timestamp,
			TimestampType: line.TimestampType,
			LeaderEpoch:   line.LeaderEpoch,
			Key:           decode(line.Key, line.KeyEncoding),
			Value:         decode(line.Value, line.ValueEncoding),
			Headers:       headers,
		})
	}
	return records
}
