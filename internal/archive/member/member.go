package archive

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
)

const (
	sessionTimeout = 10 * time.Second
	// A member that loses partitions holds up the group for this long at most, to upload what it has.
	handOverLimit = 15 * time.Second
)

// Group says how to share the partitions with other mirrors.
type Group struct {
	Name             string
	Client           []kgo.Opt
	AcceptNewCluster bool

	Ready   func() error // The manager's.
	Fetcher Fetcher
}

// Fetcher mirrors the partitions that it is given.
type Fetcher interface {
	Assign(topic string, partition int32, log replica.Log)
	Unassign(topic string, partition int32)
}

// member is an archiver's part in a consumer group. The group only shares out the work: who may
// write a partition is settled in the archive.
type member struct {
	Group
	*Archiver
}

func (m *member) run(ctx context.Context) {
	for m.Ready() != nil {
		if !task.Pause(ctx, 50*time.Millisecond) {
			return
		}
	}
	if err := m.checkName(ctx); err != nil {
		m.failed(refusal{err})
		return
	}
	client, err := kgo.NewClient(slices.Concat(m.Client, m.subscription(), []kgo.Opt{
		kgo.ConsumerGroup(m.Name), kgo.Balancers(kgo.CooperativeStickyBalancer()), kgo.DisableAutoCommit(),
		kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(time.Second), kgo.RebalanceTimeout(2 * handOverLimit),
		kgo.MetadataMaxAge(15 * time.Second), kgo.DisableClientMetrics(),
		// With no offsets the client fetches nothing.
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{}, nil
		}),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, gained map[string][]int32) { m.gain(ctx, keysOf(gained)) }),
		kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
			limited, cancel := context.WithTimeout(ctx, handOverLimit)
			defer cancel()
			_ = m.flush(limited, m.lose(keysOf(lost)), 0) // The uploads go on, and their failures are logged.
		}),
		kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
			_, _ = m.hurry(m.lose(keysOf(lost)), time.Now())
		}),
	})...)
	if err != nil {
		m.failed(refusal{err})
		return
	}
	defer leave(client)
	for ctx.Err() == nil {
		client.PollFetches(ctx).EachError(func(_ string, _ int32, err error) {
			if ctx.Err() == nil {
				m.report(err)
			}
		})
	}
}

// leave spares the others the session timeout, unless the coordinator is out of reach.
func leave(client *kgo.Client) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if client.LeaveGroupContext(ctx) != nil {
		go client.Close()
		return
	}
	client.Close()
}

func (m *member) report(err error) {
	switch {
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		m.failed(refusal{fmt.Errorf("not allowed to join group %q: give this principal the Read ACL on it", m.Name)})
	case errors.Is(err, kerr.InconsistentGroupProtocol):
		m.failed(refusal{m.inUse()})
	case errors.Is(err, kerr.InvalidSessionTimeout):
		m.failed(refusal{fmt.Errorf("the brokers refuse a session timeout of %s: see their group.min.session.timeout.ms", sessionTimeout)})
	case errors.As(err, new(*kgo.ErrGroupSession)):
		m.warnEvery(reminder, "this member is out of its group, and joins again", "error", err.Error())
	}
}

func (m *member) inUse() error {
	return fmt.Errorf("group %q belongs to an application, whose consumers would lose partitions to this mirror: give --group a name of its own", m.Name)
}

// checkName refuses a group that has committed offsets, as mirrors never commit any.
func (m *member) checkName(ctx context.Context) error {
	client, err := kgo.NewClient(m.Client...)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout)
	defer cancel()
	if offsets, _ := kadm.NewClient(client).FetchOffsets(ctx, m.Name); len(offsets) > 0 {
		return m.inUse()
	}
	return nil // Joining reports any other trouble.
}

func (m *member) subscription() []kgo.Opt {
	f := m.selection
	if f.Include == nil {
		return []kgo.Opt{kgo.ConsumeTopics(f.Topics...)}
	}
	patterns := append(convert(f.Topics, func(topic string) string { return "^" + regexp.QuoteMeta(topic) + "$" }), f.Include.String())
	options := []kgo.Opt{kgo.ConsumeRegex(), kgo.ConsumeTopics(patterns...)}
	// An exclusion would undo a name here. Without it the group shares out more than is mirrored, which is only uneven.
	if f.Exclude != nil && !slices.ContainsFunc(f.Topics, f.Exclude.MatchString) {
		options = append(options, kgo.ConsumeExcludeTopics(f.Exclude.String()))
	}
	return options
}

func keysOf(assignment map[string][]int32) (keys []partitionKey) {
	for topic, partitions := range assignment {
		for _, partition := range partitions {
			keys = append(keys, partitionKey{topic, partition})
		}
	}
	slices.SortFunc(keys, partitionKey.compare)
	return keys
}

func summary(keys []partitionKey) string {
	const shown = 20
	text := strings.Join(convert(keys[:min(len(keys), shown)], partitionKey.String), " ")
	if len(keys) > shown {
		text += " ..."
	}
	return text
}
