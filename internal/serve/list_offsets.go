package serve

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread"
)

// The timestamps of ListOffsets that are not times.
const (
	latestOffset   = -1
	earliestOffset = -2
	newestRecord   = -3 // KIP-734.
)

func (c *connection) listOffsets(now *snapshot, request *kmsg.ListOffsetsRequest, response *kmsg.ListOffsetsResponse) error {
	seen := set[topicPartition]{}
	for _, topic := range request.Topics {
		out := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
		for _, wanted := range topic.Partitions {
			answer := kmsg.NewListOffsetsResponseTopicPartition()
			answer.Partition, answer.ErrorCode = wanted.Partition, kerr.InvalidRequest.Code
			if key := (topicPartition{topic.Topic, wanted.Partition}); seen.add(key) {
				p, problem := c.locate(now, key, wanted.CurrentLeaderEpoch)
				if problem == nil {
					var err error
					if answer.Offset, answer.Timestamp, err = p.find(now.view, wanted.Timestamp, p.limit(request.IsolationLevel)); err != nil {
						problem = c.unreadable(p, err)
					}
					answer.LeaderEpoch = p.epochAt(answer.Offset)
				}
				answer.ErrorCode = code(problem)
			}
			out.Partitions = append(out.Partitions, answer)
		}
		response.Topics = append(response.Topics, out)
	}
	return nil
}

// find returns the offset that ListOffsets asks for and its timestamp. Either may be -1.
func (p partition) find(view logread.Reader, timestamp, limit int64) (offset, found int64, err error) {
	switch timestamp {
	case latestOffset:
		return limit, checkpoint.Unknown, nil
	case earliestOffset:
		return p.start, checkpoint.Unknown, nil
	case newestRecord:
		return p.newest(view, limit)
	}
	return p.firstAt(view, timestamp, limit)
}

func (p partition) firstAt(view logread.Reader, timestamp, limit int64) (offset, found int64, err error) {
	if p.start < limit {
		log := p.log
		log.LogStart, log.BatchEnd, log.LogEnd = p.start, limit, limit
		if offset, found, err = view.OffsetForTime(log, timestamp); err == nil && offset < limit {
			return offset, found, nil
		}
	}
	return checkpoint.Unknown, checkpoint.Unknown, err
}

// newest tries the log's highest timestamp, and bisects if the record that has it is not on show.
func (p partition) newest(view logread.Reader, limit int64) (offset, found int64, err error) {
	offset, found = checkpoint.Unknown, checkpoint.Unknown
	for high, guess := p.log.MaxTimestamp, p.log.MaxTimestamp; found < high; guess = found + 1 + (high-found-1)/2 {
		at, stamp, err := p.firstAt(view, guess, limit)
		switch {
		case err != nil:
			return at, stamp, err
		case at < 0:
			high = guess - 1
		default:
			offset, found = at, stamp
		}
	}
	return offset, found, nil
}

func (c *connection) offsetsForLeaderEpoch(now *snapshot, request *kmsg.OffsetForLeaderEpochRequest, response *kmsg.OffsetForLeaderEpochResponse) error {
	for _, topic := range request.Topics {
		out := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, wanted := range topic.Partitions {
			answer := kmsg.NewOffsetForLeaderEpochResponseTopicPartition()
			p, problem := c.locate(now, topicPartition{topic.Topic, wanted.Partition}, wanted.CurrentLeaderEpoch)
			if answer.Partition, answer.ErrorCode = wanted.Partition, code(problem); problem == nil {
				answer.LeaderEpoch, answer.EndOffset = p.epochEnd(wanted.LeaderEpoch)
			}
			out.Partitions = append(out.Partitions, answer)
		}
		response.Topics = append(response.Topics, out)
	}
	return nil
}
