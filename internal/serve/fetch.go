package serve

import (
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
)

const (
	firstFetchWithZstd = 10
	firstFetchByID     = 13
	maxFetchWait       = time.Minute

	// Once replyMemory is being read or sent, further replies shrink. They do not wait, so that clients
	// which have stopped reading cannot hold up the others.
	maxReply, shrunkReply = 16 << 20, 64 << 10
	replyMemory           = 64 << 20
)

// fetch keeps no sessions: every request is a full one, which clients accept (KIP-227).
func (c *connection) fetch(request *kmsg.FetchRequest, response *kmsg.FetchResponse) error {
	if request.SessionEpoch > 0 {
		response.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return nil
	}
	deadline := time.Now().Add(min(time.Duration(request.MaxWaitMillis)*time.Millisecond, maxFetchWait))
	for {
		f := &fetching{connection: c, request: request, guess: c.ahead}
		changed, err := f.attempt(response)
		if err != nil || f.urgent || f.size >= int(request.MinBytes) || changed == nil && f.size > 0 || !time.Now().Before(deadline) {
			var next *fetching
			c.whileReplying = func() { next = c.readAhead(f) }
			c.afterReply(func() {
				f.release()
				if c.dropAhead(); err == nil && next == nil {
					next = c.readAhead(f) // There may be memory for it now.
				}
				c.ahead = next
			})
			return err
		}
		f.release()
		select {
		case <-changed:
		case <-time.After(time.Until(deadline)):
		case <-c.ctx.Done():
			return errGone
		}
	}
}

// fetching is one try at a Fetch.
type fetching struct {
	*connection
	request *kmsg.FetchRequest
	now     *snapshot
	guess   *fetching // What was read ahead for it, if anything.
	records []accumulator
	parts   map[replica.LogID]part
	cursors map[replica.LogID]*cursor
	size    int   // Of all the records.
	room    int   // For more of them.
	charged int64 // To the server's replyBytes.
	urgent  bool  // Waiting would not make the reply better.
}

func (f *fetching) charge(bytes int) (total int64) {
	total = f.replyBytes.Add(int64(bytes) - f.charged)
	f.charged = int64(bytes)
	return total
}

func (f *fetching) release() {
	f.charge(0)
	for _, c := range f.cursors {
		c.stop()
	}
	for i := range f.records {
		f.records[i].release()
	}
}

func (f *fetching) attempt(response *kmsg.FetchResponse) (changed <-chan struct{}, err error) {
	if f.now, err = f.source.snapshot(); err != nil {
		return nil, err
	}
	defer f.now.close()
	if f.room = min(max(int(f.request.MaxBytes), 0), maxReply); f.charge(f.room) > replyMemory {
		f.room = min(f.room, shrunkReply)
		f.charge(f.room)
	}
	defer func() { f.charge(f.size) }()

	response.Topics = make([]kmsg.FetchResponseTopic, 0, len(f.request.Topics))
	seen := set[topicPartition]{}
	for _, topic := range f.request.Topics {
		out, name := kmsg.FetchResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}, topic.Topic
		if t := f.now.byID[topic.TopicID]; t != nil {
			name = t.newest.Topic
		}
		for _, wanted := range topic.Partitions {
			answer := kmsg.NewFetchResponseTopicPartition()
			answer.Partition, answer.HighWatermark, answer.RecordBatches = wanted.Partition, checkpoint.Unknown, []byte{}
			switch key := (topicPartition{name, wanted.Partition}); {
			case name == "" && f.request.Version >= firstFetchByID:
				answer.ErrorCode = kerr.UnknownTopicID.Code
			case !seen.add(key):
				continue
			default:
				answer.ErrorCode = code(f.partition(key, wanted, &answer))
			}
			f.urgent = f.urgent || answer.ErrorCode != 0
			out.Partitions = append(out.Partitions, answer)
		}
		response.Topics = append(response.Topics, out)
	}
	return f.now.changed, nil
}

func (f *fetching) full() bool { return f.size > 0 && f.room <= 0 }

func (f *fetching) partition(key topicPartition, wanted kmsg.FetchRequestTopicPartition, answer *kmsg.FetchResponseTopicPartition) *kerr.Error {
	offset, isolation := wanted.FetchOffset, f.request.IsolationLevel
	p, problem := f.now.listed(key)
	// A partition with nothing to add is answered from memory, which keeps wide fetches cheap.
	idle := offset == p.limit(isolation) || f.full() && p.start <= offset && offset <= p.end
	if !idle || p.fences(wanted.CurrentLeaderEpoch) {
		p, problem = f.locate(f.now, key, wanted.CurrentLeaderEpoch)
	}
	if problem != nil {
		return problem
	}
	diverged := false
	if last := wanted.LastFetchedEpoch; last >= 0 && offset >= p.start {
		// KIP-595: the client's log and ours part where its last epoch ends here.
		epoch, end := p.epochEnd(last)
		if diverged = epoch < last || end < offset; diverged {
			answer.DivergingEpoch.Epoch, answer.DivergingEpoch.EndOffset, f.urgent = epoch, end, true
		}
	}
	if !diverged && (offset < p.start || offset > p.end) {
		return kerr.OffsetOutOfRange
	}
	answer.LogStartOffset, answer.LastStableOffset, answer.HighWatermark = p.start, p.stable, p.end
	if diverged || idle || offset >= p.limit(isolation) {
		return nil
	}
	return f.read(p, offset, int(wanted.PartitionMaxBytes), answer)
}

// recordBytes returns how much of a reply is records.
func recordBytes(response kmsg.Response) (size int) {
	for p := range fetchedPartitions(response) {
		size += len(p.RecordBatches)
	}
	return size
}

// fetchedPartitions yields nothing for a reply of another kind.
func fetchedPartitions(response kmsg.Response) iter.Seq[*kmsg.FetchResponseTopicPartition] {
	return func(yield func(*kmsg.FetchResponseTopicPartition) bool) {
		fetched, ok := response.(*kmsg.FetchResponse)
		if !ok {
			return
		}
		for _, topic := range fetched.Topics {
			for i := range topic.Partitions {
				if !yield(&topic.Partitions[i]) {
					return
				}
			}
		}
	}
}
