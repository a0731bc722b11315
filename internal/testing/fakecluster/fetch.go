package fakecluster

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type session struct {
	epoch      int32
	partitions []*cached
}

// cached is a partition in a session: what was last asked, and what was last said.
type cached struct {
	topic string
	id    [16]byte
	kmsg.FetchRequestTopicPartition
	highWatermark, logStart int64
}

func (s *session) update(request *kmsg.FetchRequest) {
	find := func(topic string, id [16]byte, partition int32) int {
		return slices.IndexFunc(s.partitions, func(p *cached) bool { return p.topic == topic && p.id == id && p.Partition == partition })
	}
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			if i := find(topic.Topic, topic.TopicID, p.Partition); i >= 0 {
				s.partitions[i].FetchRequestTopicPartition = p
			} else {
				s.partitions = append(s.partitions, &cached{topic.Topic, topic.TopicID, p, -2, -2})
			}
		}
	}
	for _, topic := range request.ForgottenTopics {
		for _, partition := range topic.Partitions {
			if i := find(topic.Topic, topic.TopicID, partition); i >= 0 {
				s.partitions = slices.Delete(s.partitions, i, i+1)
			}
		}
	}
}

func (c *Cluster) fetch(broker int32, request *kmsg.FetchRequest) kmsg.Response {
	response := kmsg.NewPtrFetchResponse()
	s, incremental := &session{}, request.SessionEpoch > 0
	if incremental {
		if s, response.SessionID = c.sessions[request.SessionID], request.SessionID; s == nil {
			response.ErrorCode, response.SessionID = kerr.FetchSessionIDNotFound.Code, 0
			return response
		} else if s.epoch != request.SessionEpoch {
			response.ErrorCode, response.SessionID = kerr.InvalidFetchSessionEpoch.Code, 0
			return response
		}
	} else {
		delete(c.sessions, request.SessionID)
	}
	s.update(request)
	s.epoch++
	if len(s.partitions) == 0 {
		return response
	}
	if response.ThrottleMillis, c.Throttle = c.Throttle, 0; response.ThrottleMillis > 0 {
		return response
	}
	if request.Version >= 7 && request.SessionEpoch == 0 {
		c.serial++
		response.SessionID = int32(c.serial)
		c.sessions[response.SessionID] = s
	}
	budget, first := int(request.MaxBytes), true
	var front, back []*cached
	for _, p := range s.partitions {
		answer := c.read(broker, request.Version, p, min(budget, int(p.PartitionMaxBytes)), first)
		if budget -= len(answer.RecordBatches); len(answer.RecordBatches) > 0 {
			first, back = false, append(back, p)
		} else {
			front = append(front, p)
		}
		news := answer.ErrorCode != 0 || len(answer.RecordBatches) > 0 || answer.DivergingEpoch.EndOffset >= 0 ||
			answer.HighWatermark != p.highWatermark || answer.LogStartOffset != p.logStart
		if p.highWatermark, p.logStart = answer.HighWatermark, answer.LogStartOffset; news || !incremental {
			response.Topics = append(response.Topics, kmsg.FetchResponseTopic{
				Topic: p.topic, TopicID: p.id, Partitions: []kmsg.FetchResponseTopicPartition{answer},
			})
		}
	}
	s.partitions = append(front, back...)
	return response
}

func (c *Cluster) read(broker int32, version int16, p *cached, limit int, mayExceed bool) kmsg.FetchResponseTopicPartition {
	answer := kmsg.NewFetchResponseTopicPartition()
	answer.Partition, answer.HighWatermark = p.Partition, -1
	name := p.topic
	for candidate, t := range c.Topics {
		if t.ID == p.id {
			name = candidate
		}
	}
	if name == "" {
		answer.ErrorCode = kerr.UnknownTopicID.Code
		return answer
	}
	var l *Log
	if l, answer.ErrorCode = c.replica(broker, name, p.Partition, p.CurrentLeaderEpoch, version < 11); l == nil {
		return answer
	}
	epoch, end := l.endOffsetFor(p.LastFetchedEpoch)
	diverged := p.LastFetchedEpoch >= 0 && (epoch < p.LastFetchedEpoch || end < p.FetchOffset)
	if p.LastFetchedEpoch >= 0 && end < 0 || p.FetchOffset < l.Start || !diverged && p.FetchOffset > l.End {
		answer.ErrorCode = kerr.OffsetOutOfRange.Code
		return answer
	}
	if answer.HighWatermark, answer.LogStartOffset = l.HighWatermark(), l.Start; diverged {
		answer.DivergingEpoch.Epoch, answer.DivergingEpoch.EndOffset = epoch, end
		return answer
	}
	for _, b := range l.Batches {
		if b.Spec.Last < p.FetchOffset || b.Spec.Last >= answer.HighWatermark {
			continue
		}
		if len(answer.RecordBatches) == 0 && len(b.Data) > limit {
			if mayExceed {
				answer.RecordBatches = b.Data
			}
			break
		}
		// A broker cuts by bytes, not by batches.
		if answer.RecordBatches = append(answer.RecordBatches, b.Data...); len(answer.RecordBatches) >= limit {
			answer.RecordBatches = answer.RecordBatches[:limit]
			break
		}
	}
	return answer
}
