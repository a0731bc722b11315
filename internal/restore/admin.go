package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread/excerpt"
)

// This file has the requests that create a topic, and that read and change its settings.

// createTopic creates a topic with its initial settings, and returns its id.
func (c *cluster) createTopic(ctx context.Context, t *Topic) (checkpoint.TopicID, error) {
	created, err := c.sendCreate(ctx, t, newCreateRequest(t, t.settings.initial))
	if err != nil {
		return checkpoint.TopicID{}, err
	}

	id := checkpoint.TopicID(created.TopicID)
	if !id.IsZero() {
		return id, nil
	}

	// Some services give the id only in their Metadata.
	err = withRetries(ctx, func() error {
		found, err := c.describe(ctx, t.Name)
		id = found.TopicID
		return cmp.Or(err, kerr.ErrorForCode(found.ErrorCode))
	})
	if err != nil {
		return id, fmt.Errorf("describing topic %s: %w", t.Name, err)
	}
	return id, nil
}

// validateCreate asks whether the target would create a topic with some overrides. It returns all
// settings that the topic would then have, defaults included (KIP-525).
func (c *cluster) validateCreate(ctx context.Context, t *Topic, overrides Config) (Config, error) {
	request := newCreateRequest(t, overrides)
	request.ValidateOnly = true
	created, err := c.sendCreate(ctx, t, request)
	if err != nil {
		return nil, err
	}

	// Not every service lists its defaults. These two are then taken to be Kafka's.
	all := Config{cleanupPolicy: "delete", retentionMillis: "604800000"}
	for key, value := range overrides {
		if value != "" {
			all[key] = value
		}
	}
	for _, setting := range created.Configs {
		if setting.Value != nil {
			all[setting.Name] = excerpt.FromKafka(*setting.Value)
		}
	}
	return all, nil
}

func newCreateRequest(t *Topic, overrides Config) *kmsg.CreateTopicsRequest {
	topic := kmsg.CreateTopicsRequestTopic{
		Topic:             t.Name,
		NumPartitions:     t.PartitionCount,
		ReplicationFactor: t.ReplicationFactor,
	}
	for key, value := range overrides {
		if value != "" {
			setting := kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: new(excerpt.ToKafka(value))}
			topic.Configs = append(topic.Configs, setting)
		}
	}

	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{topic}
	return request
}

// sendCreate sends a CreateTopics request. The topic takes its replication factor from the reply, which is
// how a restore learns the cluster's default.
func (c *cluster) sendCreate(
	ctx context.Context, t *Topic, request *kmsg.CreateTopicsRequest,
) (kmsg.CreateTopicsResponseTopic, error) {
	var created kmsg.CreateTopicsResponseTopic
	err := withRetries(ctx, func() error {
		response, err := request.RequestWith(ctx, c.client())
		if err != nil {
			return err
		}
		created, err = only(response.Topics)
		if err != nil {
			return err
		}
		return errorWithMessage(created.ErrorCode, created.ErrorMessage)
	})

	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return created, lacksOnTopic("Create", t.Name)
	case errors.Is(err, kerr.InvalidConfig), errors.Is(err, kerr.PolicyViolation):
		return created, &CreateRefusedError{Topic: t.Name, Cause: err}
	case err != nil:
		return created, fmt.Errorf("creating topic %s: %w", t.Name, err)
	case created.ConfigErrorCode == kerr.TopicAuthorizationFailed.Code:
		return created, lacksOnTopic("DescribeConfigs", t.Name)
	}

	if created.ReplicationFactor > 0 {
		t.ReplicationFactor = created.ReplicationFactor
	}
	return created, nil
}

// readConfig returns all of a topic's settings, and apart from that the overrides, which are set on the topic itself.
func readConfig(ctx context.Context, via kmsg.Requestor, topic string) (all, overrides Config, err error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic},
	}
	response, err := request.RequestWith(ctx, via)
	if err != nil {
		return nil, nil, err
	}

	resource, err := only(response.Resources)
	if err == nil {
		err = errorWithMessage(resource.ErrorCode, resource.ErrorMessage)
	}
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return nil, nil, lacksOnTopic("DescribeConfigs", topic)
	case err != nil:
		return nil, nil, fmt.Errorf("reading the settings of %s: %w", topic, err)
	}

	all, overrides = Config{}, Config{}
	for _, setting := range resource.Configs {
		if setting.Value == nil || setting.IsSensitive {
			continue
		}
		value := excerpt.FromKafka(*setting.Value)
		all[setting.Name] = value
		if setting.Source == kmsg.ConfigSourceDynamicTopicConfig {
			overrides[setting.Name] = value
		}
	}
	return all, overrides, nil
}

// alterConfig changes a topic's settings.
func (c *cluster) alterConfig(ctx context.Context, topic string, changes Config) error {
	return c.sendAlter(ctx, topic, changes, kmsg.NewPtrIncrementalAlterConfigsRequest())
}

// validateAlter asks whether the target would take a change to a topic's settings.
func (c *cluster) validateAlter(ctx context.Context, topic string, changes Config) error {
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.ValidateOnly = true
	return c.sendAlter(ctx, topic, changes, request)
}

// sendAlter puts the changes into a request, and sends it. Without changes it sends nothing.
func (c *cluster) sendAlter(
	ctx context.Context, topic string, changes Config, request *kmsg.IncrementalAlterConfigsRequest,
) error {
	if len(changes) == 0 {
		return nil
	}

	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: kmsg.IncrementalAlterConfigOpDelete}
		if value := changes[key]; value != "" {
			change.Op = kmsg.IncrementalAlterConfigOpSet
			change.Value = new(excerpt.ToKafka(value))
		}
		resource.Configs = append(resource.Configs, change)
	}
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{resource}

	err := withRetries(ctx, func() error {
		response, err := request.RequestWith(ctx, c.client())
		if err != nil {
			return sendFailure(err)
		}
		result, err := only(response.Resources)
		if err != nil {
			return err
		}
		return errorWithMessage(result.ErrorCode, result.ErrorMessage)
	})

	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return lacksOnTopic("AlterConfigs", topic)
	case err != nil:
		return fmt.Errorf("changing the settings of %s: %w", topic, err)
	}
	return nil
}

// checkLoadingSettings returns a retriable error until a broker has learnt of the settings for loading.
// The controller acknowledges a change before the brokers have it.
func (c *cluster) checkLoadingSettings(ctx context.Context, t *Topic, brokerID int32) error {
	current, _, err := readConfig(ctx, c.broker(brokerID), t.Name)
	if err != nil {
		return err
	}
	if len(changesForLoading(current, t.ReplicationFactor)) > 0 {
		return retriablef("broker %d has not yet taken the settings for loading %s", brokerID, t.Name)
	}
	return nil
}
