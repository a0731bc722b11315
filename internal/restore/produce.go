package restore

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/kafka/batch"
)

// Each partition has one batch under way, so that nothing is written after a write that went wrong.
// Speed comes from the other partitions, whose batches share requests and connections.

const requestBytes = 1 << 20 // A request takes no further batch once it is this large.

// delivery is a batch on its way to a broker.
type delivery struct {
	topic     string
	partition int32
	batch     batch.Batch

	reply kmsg.ProduceResponseTopicPartition
	done  chan error
}

// queue holds what waits for one broker. The cluster's mutex guards it.
type queue struct {
	waiting []*delivery
	idle    []*kgo.Client
}

// produce sends a batch with whichever others wait for that broker.
func (c *cluster) produce(ctx context.Context, broker int32, d *delivery) error {
	d.done = make(chan error, 1)
	c.mu.Lock()
	q := c.queues[broker]
	if q == nil {
		q = &queue{idle: slices.Clone(c.clients[:])}
		c.queues[broker] = q
	}
	q.waiting = append(q.waiting, d)
	if last := len(q.idle) - 1; last >= 0 {
		go c.drain(ctx, broker, q, q.idle[last])
		q.idle = q.idle[:last]
	}
	c.mu.Unlock()
	return <-d.done
}

func (c *cluster) drain(ctx context.Context, broker int32, q *queue, client *kgo.Client) {
	for {
		c.mu.Lock()
		n := 0
		for size := 0; n < len(q.waiting) && size < requestBytes; n++ {
			size += len(q.waiting[n].batch)
		}
		taken := q.waiting[:n:n]
		if q.waiting = q.waiting[n:]; n == 0 {
			q.idle = append(q.idle, client)
		}
		c.mu.Unlock()
		if n == 0 {
			return
		}
		deliver(ctx, client, broker, nil, taken...)
	}
}

// deliver sends one request, once, and answers each of its deliveries.
func deliver(ctx context.Context, client *kgo.Client, broker int32, transactionalID *string, deliveries ...*delivery) {
	request := kmsg.NewPtrProduceRequest()
	request.TransactionID, request.Acks, request.TimeoutMillis = transactionalID, -1, int32(requestTimeout.Milliseconds())
	for _, d := range deliveries {
		i := slices.IndexFunc(request.Topics, func(t kmsg.ProduceRequestTopic) bool { return t.Topic == d.topic })
		if i < 0 {
			i, request.Topics = len(request.Topics), append(request.Topics, kmsg.ProduceRequestTopic{Topic: d.topic})
		}
		request.Topics[i].Partitions = append(request.Topics[i].Partitions, kmsg.ProduceRequestTopicPartition{Partition: d.partition, Records: d.batch})
	}
	response, err := request.RequestWith(ctx, direct{client, broker})
	for _, d := range deliveries {
		if err != nil {
			d.done <- err
		} else {
			d.done <- d.read(response)
		}
	}
}

func (d *delivery) read(response *kmsg.ProduceResponse) error {
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if t.Topic == d.topic && p.Partition == d.partition {
				d.reply = p
				return refusal(p.ErrorCode, p.ErrorMessage)
			}
		}
	}
	return errReply
}

// direct sends requests to one broker, and never a second time.
type direct struct {
	client *kgo.Client
	broker int32
}

func (d direct) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	response, err := d.client.Broker(int(d.broker)).Request(ctx, request)
	if err != nil && !errors.Is(err, context.Canceled) {
		d.client.ForceMetadataRefresh() // The broker may be back at another address.
	}
	return response, unanswered(err)
}
