package follower

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
)

const (
	// probeBytes is enough for most batches, and keeps the check of many partitions cheap.
	probeBytes = 64 << 10
	// From this version on a broker answers at once and leaves the waiting to us (KIP-219).
	firstFetchThrottledByClient = 8
)

// fetch sends one Fetch for the errands that want one, and returns how long the next must wait.
func (f *fetcher) fetch(ctx context.Context, errands []errand) (time.Duration, error) {
	config := &f.manager.config
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.MinBytes, request.MaxBytes = consumerReplica, config.Fetch.MinBytes, f.replyBytes()
	request.MaxWaitMillis = int32(config.Fetch.MaxWait.Milliseconds())
	all := len(errands)
	if errands = slices.DeleteFunc(errands, func(e errand) bool { return !e.isFetch() }); len(errands) == 0 {
		return 0, nil
	} else if len(errands) < all {
		request.MaxWaitMillis = 0 // The others have questions waiting.
	}
	f.pace.look(errands, f.session.told)
	room := f.roomNeeded()
	if room > 0 {
		request.MaxWaitMillis = 0 // Other fetchers may be waiting for it.
	}
	answered, stored, err := f.manager.takeRoom(ctx, room)
	if err != nil {
		return 0, err
	}
	defer stored()
	byName := false
	f.wanted = f.wanted[:0]
	for _, e := range errands {
		w := wanted{sessionKey{e.topicPartition, e.leader.topicID}, position{e.offset, e.logStart, e.leader.epoch, e.epoch, config.Fetch.MaxBytes}}
		if e.little {
			w.maxBytes, request.MinBytes = min(w.maxBytes, probeBytes), 1
		}
		f.wanted, byName = append(f.wanted, w), byName || f.byName(e.leader)
	}
	incremental := f.session.fill(request, f.wanted, byName)
	var sent kmsg.Request = request
	if byName && f.versions[kmsg.Fetch] > lastFetchByName {
		sent = fetchByName{request}
	}
	started := time.Now()
	reply, err := f.Request(ctx, sent)
	if answered(); err != nil {
		return 0, err
	}
	response := reply.(*kmsg.FetchResponse)
	if err := f.session.advance(response); errors.Is(err, errSessionLost) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	answers, size := indexReply(response)
	config.Observer.Fetched(size, time.Since(started))
	backlog := f.noteReply(size, request.MaxBytes)
	f.deliverFetched(errands, answers, response.Version, incremental && response.ThrottleMillis == 0, backlog)

	wait := f.manager.limit(size, errands[0].sentAt)
	if response.Version >= firstFetchThrottledByClient {
		wait = max(wait, time.Duration(response.ThrottleMillis)*time.Millisecond)
	}
	return wait, nil
}

// indexReply keys a reply's partitions by what it carries: the topic's name or its id.
func indexReply(response *kmsg.FetchResponse) (answers map[sessionKey]*kmsg.FetchResponseTopicPartition, size int64) {
	answers = map[sessionKey]*kmsg.FetchResponseTopicPartition{}
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			answers[replyKey(topicPartition{topic.Topic, p.Partition}, topic.TopicID, response.Version)] = p
			size += int64(len(p.RecordBatches))
		}
	}
	return answers, size
}

func replyKey(tp topicPartition, id checkpoint.TopicID, version int16) sessionKey {
	if version <= lastFetchByName {
		return sessionKey{topicPartition: tp}
	}
	return sessionKey{topicPartition{partition: tp.partition}, id}
}

func (f *fetcher) deliverFetched(errands []errand, answers map[sessionKey]*kmsg.FetchResponseTopicPartition, version int16, absentIsUnchanged, backlog bool) {
	served := map[*partition]bool{}
	for _, e := range errands {
		p := answers[replyKey(e.topicPartition, e.leader.topicID, version)]
		var a answer
		if p != nil {
			a = answer{err: kerr.ErrorForCode(p.ErrorCode), records: p.RecordBatches, diverged: p.DivergingEpoch.EndOffset >= 0}
			if a.err == nil && p.PreferredReadReplica >= 0 && p.PreferredReadReplica != f.broker && len(a.records) == 0 {
				a.err = errRedirected
			}
			f.session.told[e.topicPartition] = bounds{logStart: p.LogStartOffset, highWatermark: p.HighWatermark}
		}
		b, known := f.session.told[e.topicPartition]
		if p == nil && (!absentIsUnchanged || !known) {
			continue
		}
		a.atEnd, b.backlog = b.highWatermark <= e.offset, backlog
		if e.deliver(a, b); len(a.records) > 0 {
			served[e.partition] = true
		}
	}
	f.rotate(served)
}

var errRedirected = errors.New("the leader sends us to another replica, and a mirror reads only from the leader")

// rotate moves the partitions that got data to the back. Only the first that has data may exceed the
// size limits, so without this a large batch further back would never come.
func (f *fetcher) rotate(served map[*partition]bool) {
	if len(served) == 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	var back []*partition
	front := slices.DeleteFunc(f.partitions, func(p *partition) bool {
		if served[p] {
			back = append(back, p)
		}
		return served[p]
	})
	f.partitions = append(front, back...)
}
