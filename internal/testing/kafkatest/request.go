//go:build unix

package kafkatest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/kafka/meta"
)

// brokerTimeout is how long a broker may work on a request. This side waits for twice as long.
const brokerTimeout = 15 * time.Second

// A requestFunc sends one or more requests to the broker that it is given.
type requestFunc func(ctx context.Context, broker kmsg.Requestor) error

// withConnection runs send over a fresh connection to this broker. A client that routes requests by itself would
// not do: it may pick a paused broker, and wait on that.
func (n *node) withConnection(ctx context.Context, send requestFunc) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(n.addr), kgo.DisableClientMetrics())
	if err != nil {
		return err
	}
	defer client.Close()

	ctx, cancel := context.WithTimeout(ctx, 2*brokerTimeout)
	defer cancel()
	if err := send(ctx, client.SeedBrokers()[0]); err != nil {
		return fmt.Errorf("broker %d: %w", n.id, err)
	}
	return nil
}

// metadata asks for every topic, because naming a topic could create it on an old broker.
func (n *node) metadata(ctx context.Context) (*kmsg.MetadataResponse, error) {
	var response *kmsg.MetadataResponse
	err := n.withConnection(ctx, func(ctx context.Context, broker kmsg.Requestor) (err error) {
		response, err = meta.RequestAll().RequestWith(ctx, broker)
		return err
	})
	return response, err
}

func (c *Cluster) responsiveBrokers() []*node {
	return slices.DeleteFunc(slices.Clone(c.brokers()), func(n *node) bool { return !n.isResponsive() })
}

var errNoResponsiveBroker = errors.New("every broker is stopped or paused")

// awaitMetadata waits until check accepts the metadata of every responsive broker.
func (c *Cluster) awaitMetadata(ctx context.Context, check func(*kmsg.MetadataResponse) error) error {
	return poll(ctx, func(ctx context.Context) error {
		brokers := c.responsiveBrokers()
		if len(brokers) == 0 {
			return errNoResponsiveBroker
		}
		for _, broker := range brokers {
			metadata, err := broker.metadata(ctx)
			if err != nil {
				return err
			}
			if err := check(metadata); err != nil {
				return fmt.Errorf("broker %d: %w", broker.id, err)
			}
		}
		return nil
	})
}

// awaitBrokers waits until the responsive brokers all know of each other.
func (c *Cluster) awaitBrokers(ctx context.Context) error {
	return c.awaitMetadata(ctx, func(metadata *kmsg.MetadataResponse) error {
		for _, broker := range c.responsiveBrokers() {
			isListed := slices.ContainsFunc(metadata.Brokers, func(listed kmsg.MetadataResponseBroker) bool {
				return listed.NodeID == broker.id
			})
			if !isListed {
				return fmt.Errorf("broker %d has not joined", broker.id)
			}
		}
		return nil
	})
}

// withController is like withConnection, for requests that must reach the controller. It waits until there is one.
func (c *Cluster) withController(ctx context.Context, send requestFunc) error {
	var broker *node
	err := poll(ctx, func(ctx context.Context) (err error) {
		broker, err = c.routeToController(ctx)
		return err
	})
	if err != nil {
		return err
	}
	return broker.withConnection(ctx, send)
}

// routeToController returns a broker that takes requests for the controller.
func (c *Cluster) routeToController(ctx context.Context) (*node, error) {
	brokers := c.responsiveBrokers()
	if len(brokers) == 0 {
		return nil, errNoResponsiveBroker
	}
	if !c.usesZooKeeper() {
		return brokers[0], nil // Any KRaft broker forwards such requests.
	}

	metadata, err := brokers[0].metadata(ctx)
	if err != nil {
		return nil, err
	}
	if metadata.ControllerID < 1 || !c.broker(metadata.ControllerID).isResponsive() {
		return nil, errors.New("there is no controller")
	}
	return c.broker(metadata.ControllerID), nil
}

func findPartition(
	metadata *kmsg.MetadataResponse, topic string, partition int32,
) (kmsg.MetadataResponseTopicPartition, error) {
	for _, listedTopic := range metadata.Topics {
		if meta.Text(listedTopic.Topic) != topic {
			continue
		}
		for _, listed := range listedTopic.Partitions {
			if listed.Partition == partition {
				return listed, nil
			}
		}
	}
	return kmsg.MetadataResponseTopicPartition{}, fmt.Errorf("there is no partition %s-%d", topic, partition)
}

// responseError returns the error of a response's code, with the broker's message. It is nil for success.
func responseError(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil {
		return errors.Join(err, errors.New(*message))
	}
	return err
}
