//go:build unix

package kafkatest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const requestTimeout = 15 * time.Second

// ask sends requests to one broker over a fresh connection. A routing client
// would not do: it may pick a paused broker and wait on it.
func (n *node) ask(ctx context.Context, send func(context.Context, kmsg.Requestor) error) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(n.addr), kgo.DisableClientMetrics())
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	if err := send(ctx, client.SeedBrokers()[0]); err != nil {
		return fmt.Errorf("broker %d: %w", n.id, err)
	}
	return nil
}

// metadata asks for every topic, because naming one could create it on old brokers.
func (n *node) metadata(ctx context.Context) (resp *kmsg.MetadataResponse, err error) {
	err = n.ask(ctx, func(ctx context.Context, broker kmsg.Requestor) error {
		resp, err = kmsg.NewPtrMetadataRequest().RequestWith(ctx, broker)
		return err
	})
	return resp, err
}

func (c *Cluster) answering() []*node {
	return slices.DeleteFunc(slices.Clone(c.brokers()), func(n *node) bool { return !n.answers() })
}

var errNoBroker = errors.New("every broker is stopped or paused")

// awaitMetadata waits until check accepts the view of every broker that answers.
func (c *Cluster) awaitMetadata(ctx context.Context, check func(*kmsg.MetadataResponse) error) error {
	return poll(ctx, func(ctx context.Context) error {
		brokers := c.answering()
		if len(brokers) == 0 {
			return errNoBroker
		}
		for _, n := range brokers {
			resp, err := n.metadata(ctx)
			if err != nil {
				return err
			}
			if err := check(resp); err != nil {
				return fmt.Errorf("broker %d: %w", n.id, err)
			}
		}
		return nil
	})
}

func (c *Cluster) awaitBrokers(ctx context.Context) error {
	return c.awaitMetadata(ctx, func(resp *kmsg.MetadataResponse) error {
		for _, n := range c.answering() {
			if !slices.ContainsFunc(resp.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == n.id }) {
				return fmt.Errorf("broker %d has not joined", n.id)
			}
		}
		return nil
	})
}

// administer sends requests that must reach the controller.
func (c *Cluster) administer(ctx context.Context, send func(context.Context, kmsg.Requestor) error) error {
	var target *node
	err := poll(ctx, func(ctx context.Context) error {
		brokers := c.answering()
		if len(brokers) == 0 {
			return errNoBroker
		}
		target = brokers[0]
		if !c.usesZooKeeper() {
			return nil // Any KRaft broker forwards.
		}
		resp, err := target.metadata(ctx)
		if err != nil {
			return err
		}
		if resp.ControllerID < 1 || !c.broker(resp.ControllerID).answers() {
			return errors.New("there is no controller")
		}
		target = c.broker(resp.ControllerID)
		return nil
	})
	if err != nil {
		return err
	}
	return target.ask(ctx, send)
}
