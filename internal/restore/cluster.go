package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/task"
)

const (
	// A broker serves one request of a connection at a time, and a client has one connection for writes.
	lanes = 4

	requestTimeout = 30 * time.Second
	patience       = 2 * time.Minute // How long errors that may pass are retried without progress.
)

// cluster is the target.
type cluster struct {
	id      string
	brokers []int32
	clients [lanes]*kgo.Client
	admin   *kadm.Client

	mu     sync.Mutex
	queues map[int32]*queue // By broker.
}

func connect(ctx context.Context, options []kgo.Opt) (c *cluster, err error) {
	// These versions name topics, and leave a transactional producer's epoch alone (before KIP-890).
	versions := kversion.Stable()
	for key, version := range map[kmsg.Key]int16{kmsg.Produce: 11, kmsg.Fetch: 12, kmsg.AddPartitionsToTxn: 3, kmsg.EndTxn: 4, kmsg.WriteTxnMarkers: 1} {
		versions.SetMaxKeyVersion(key.Int16(), version)
	}
	versions.SetMaxKeyVersion(kmsg.OffsetFetch.Int16(), 7) // The last that asks about one group.
	options = append(slices.Clone(options), kgo.MaxVersions(versions), kgo.RequiredAcks(kgo.AllISRAcks()), kgo.BrokerMaxReadBytes(1<<30),
		kgo.RequestTimeoutOverhead(requestTimeout), kgo.MetadataMinAge(100*time.Millisecond), kgo.DisableClientMetrics())
	c = &cluster{queues: map[int32]*queue{}}
	for i := range c.clients {
		if c.clients[i], err = kgo.NewClient(options...); err != nil {
			return nil, err // The options are the same, so it is the first.
		}
	}
	c.admin = kadm.NewClient(c.clients[0])
	metadata, err := c.admin.BrokerMetadata(ctx)
	if err == nil && len(metadata.Brokers) == 0 {
		err = errors.New("the cluster has no broker up yet: wait for one")
	}
	if err != nil {
		c.close()
		return nil, err
	}
	c.id, c.brokers = metadata.Cluster, metadata.Brokers.NodeIDs()
	return c, nil
}

func (c *cluster) close() {
	for _, client := range c.clients {
		client.Close()
	}
}

// passingError is a failure that may not last. A write that met one may have happened or not.
type passingError struct{ error }

func (e passingError) Unwrap() error { return e.error }

func mayPass(err error) bool {
	if code, ok := errors.AsType[*kerr.Error](err); ok && (code.Retriable || code == kerr.ConcurrentTransactions) {
		return true
	}
	return errors.As(err, new(passingError))
}

// unanswered classes an error from sending a request. One with a code is a refusal to sign in.
func unanswered(err error) error {
	if err == nil || errors.As(err, new(*kerr.Error)) {
		return err
	}
	return passingError{err}
}

// refusal returns the error of a code, with the broker's own words if it gave any.
func refusal(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err == nil || message == nil || *message == "" {
		return err
	}
	return explained{err, fmt.Sprintf("%s (%s)", *message, kerr.TypedErrorForCode(code).Message)}
}

type explained struct {
	cause error
	text  string
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.cause }

// retry calls try until it succeeds, fails for good, or has failed for too long.
func retry(ctx context.Context, try func() error) error {
	for began, wait := time.Now(), 2*time.Millisecond; ; wait = min(2*wait, time.Second) {
		if err := try(); !mayPass(err) || time.Since(began) > patience {
			return err
		}
		if !task.Pause(ctx, wait) {
			return ctx.Err()
		}
	}
}

// describe returns a topic's metadata, which has an error code if the topic is missing.
func (c *cluster) describe(ctx context.Context, topic string, withOperations bool) (kmsg.MetadataResponseTopic, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.IncludeTopicAuthorizedOperations = []kmsg.MetadataRequestTopic{{Topic: &topic}}, withOperations
	response, err := request.RequestWith(ctx, c.clients[0])
	if err != nil {
		return kmsg.MetadataResponseTopic{}, unanswered(err)
	}
	if response.Version < 8 {
		return kmsg.MetadataResponseTopic{}, errors.New("restore needs Kafka 2.4 or later: for an older cluster, use replicate export")
	}
	return only(response.Topics)
}

var errReply = errors.New("the broker's reply does not match the request")

// only returns the one answer to a request about one thing.
func only[T any](answers []T) (answer T, err error) {
	if len(answers) != 1 {
		return answer, errReply
	}
	return answers[0], nil
}

// leaders is what the partitions of a topic share of its metadata.
type leaders struct {
	mu          sync.Mutex
	asked       time.Time
	byPartition map[int32]int32
}

// leader returns a partition's leader, from metadata that is no older than the given time.
func (c *cluster) leader(ctx context.Context, t *Topic, partition int32, since time.Time) (int32, error) {
	l := &t.leaders
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.asked.After(since) {
		asked := time.Now()
		topic, err := c.describe(ctx, t.Name, false)
		if err == nil {
			err = kerr.ErrorForCode(topic.ErrorCode)
		}
		if err != nil {
			return 0, err
		}
		if id := checkpoint.TopicID(topic.TopicID); id != t.id {
			// A broker may still remember an earlier topic of the name.
			return 0, passingError{fmt.Errorf("the topic has the id %s, not %s: it has been replaced", id, t.id)}
		}
		l.asked, l.byPartition = asked, map[int32]int32{}
		for _, p := range topic.Partitions {
			l.byPartition[p.Partition] = p.Leader
		}
	}
	if leader, ok := l.byPartition[partition]; ok && leader >= 0 {
		return leader, nil
	}
	return 0, kerr.LeaderNotAvailable
}

// newProducer gets an idempotent producer's id, or with a transactional id its next epoch, which
// aborts any transaction that it had open.
func (c *cluster) newProducer(ctx context.Context, transactionalID *string) (id int64, epoch int16, err error) {
	err = retry(ctx, func() error {
		request := kmsg.NewPtrInitProducerIDRequest()
		request.TransactionalID, request.TransactionTimeoutMillis = transactionalID, int32(transactionTimeout.Milliseconds())
		response, err := request.RequestWith(ctx, c.clients[0])
		if err != nil {
			return unanswered(err)
		}
		id, epoch = response.ProducerID, response.ProducerEpoch
		return kerr.ErrorForCode(response.ErrorCode)
	})
	if err != nil {
		err = fmt.Errorf("getting a producer id: %w", err)
	}
	return id, epoch, err
}
