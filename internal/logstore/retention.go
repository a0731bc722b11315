package logstore

import (
	containerheap "container/heap"
	"context"
	"math"
	"slices"
	"time"

	"replicate.example/replicate/internal/logstore/retention"
	"replicate.example/replicate/internal/replica"
)

// Plan is what a retention policy would do.
type Plan struct {
	Removals  []Removal
	Spared    []SparedTopic
	Protected int64 // The bytes that an age or a size may not touch.
}

// SparedTopic is a topic that a policy leaves alone, and why.
type SparedTopic struct{ Topic, Why string }

func spare(t replica.Topic) SparedTopic {
	if t.CleanupPolicy == "" {
		return SparedTopic{t.Name, "its cleanup policy could not be read (that needs DescribeConfigs), so it may be compacted"}
	}
	return SparedTopic{t.Name, "it is compacted, so its old records are still live"}
}

// PlanRetention works out what a policy would remove from the given logs at the given time.
// A size counts those logs alone.
func (v *View) PlanRetention(r retention.Policy, logs []replica.Log, now time.Time) (plan Plan, err error) {
	settings, err := v.index.settings()
	if err != nil {
		return plan, err
	}
	excess := -r.Bytes
	var queue cursors
	topics := map[string]replica.Topic{}
	for _, log := range logs {
		excess += log.Bytes
		if !log.Current() {
			plan.Protected += log.Bytes
			continue
		}
		c := &cursor{Removal: Removal{Log: log, Before: log.LogStart, Reason: replica.ReasonRetention}, limit: settings.removable(log)}
		if r.Source && log.Status.SourceLogStart > log.LogStart {
			if c.Removal, err = v.PlanBefore(log, min(log.Status.SourceLogStart, c.limit)); err != nil {
				return plan, err
			}
			c.Reason, excess = replica.ReasonRetention, excess-c.Bytes
		}
		if r.Age > 0 || r.Bytes > 0 {
			topic, seen := topics[log.Topic]
			if !seen || topic.ID != log.TopicID {
				if topic, err = v.Topic(log.Identity); err != nil {
					return plan, err
				}
				if topics[log.Topic] = topic; topic.Compacted() && !r.PruneCompacted {
					plan.Spared = append(plan.Spared, spare(topic))
				}
			}
			if c.eligible = r.PruneCompacted || !topic.Compacted(); !c.eligible {
				plan.Protected += log.Bytes
			}
		}
		queue = append(queue, c)
	}
	cutoff := int64(math.MinInt64)
	if r.Age > 0 {
		cutoff = now.Add(-r.Age).UnixMilli()
	}
	if r.Bytes == 0 {
		excess = 0
	}
	if r.Age > 0 || excess > 0 {
		if err := v.takeOldest(slices.Clone(queue), cutoff, excess); err != nil {
			return plan, err
		}
	}
	for _, c := range queue {
		if c.Before > c.Log.LogStart {
			plan.Removals = append(plan.Removals, c.Removal)
		}
	}
	return plan, nil
}

// takeOldest extends the removals pack by pack, in the order stored, while either limit is exceeded.
func (v *View) takeOldest(queue cursors, cutoff, excess int64) error {
	for _, c := range queue {
		if err := c.fill(v.index, 1); err != nil {
			return err
		}
	}
	queue = slices.DeleteFunc(queue, func(c *cursor) bool { return len(c.page) == 0 })
	containerheap.Init(&queue)
	for len(queue) > 0 && (excess > 0 || queue[0].page[0].storedAt < cutoff) {
		c := queue[0]
		e := c.page[0]
		c.Before, c.Bytes, c.page, excess = e.end, c.Bytes+e.size, c.page[1:], excess-e.size
		if err := c.fill(v.index, 32); err != nil {
			return err
		}
		if len(c.page) == 0 {
			containerheap.Pop(&queue)
		} else {
			containerheap.Fix(&queue, 0)
		}
	}
	return nil
}

// cursor is a removal that is being extended, and the packs that follow it.
type cursor struct {
	Removal
	eligible bool
	limit    int64 // What lies beyond is not archived yet.
	page     []entry
}

func (c *cursor) fill(x index, size int) (err error) {
	if c.eligible && len(c.page) == 0 {
		c.page, err = collect(x.entries(c.Log.ID, c.Before), size)
		c.page = slices.DeleteFunc(c.page, func(e entry) bool { return e.end > c.limit })
	}
	return err
}

type cursors []*cursor

func (q cursors) Len() int           { return len(q) }
func (q cursors) Less(i, j int) bool { return q[i].page[0].storedAt < q[j].page[0].storedAt }
func (q cursors) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *cursors) Push(c any)        { *q = append(*q, c.(*cursor)) }
func (q *cursors) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

// ApplyRetention applies the store's policy once, and frees disk space if enough has gathered.
func (s *Store) ApplyRetention(ctx context.Context) (plan Plan, err error) {
	if r := s.Retention(); r.Source || r.Age > 0 || r.Bytes > 0 {
		if plan, err = s.planRetention(r); err != nil {
			return plan, err
		}
		if err := s.Prune(ctx, plan.Removals); err != nil {
			return plan, err
		}
	}
	if garbage, held := s.usage(); garbage > held/50 || garbage > 0 && s.CheckSpace() != nil {
		err = s.Reclaim(ctx)
	}
	return plan, err
}

func (s *Store) planRetention(r retention.Policy) (Plan, error) {
	// Taken first, so that the view has all that these logs have.
	logs := s.Logs()
	v, err := s.View()
	if err != nil {
		return Plan{}, err
	}
	defer v.Close()
	return v.PlanRetention(r, logs, s.volume.Now())
}
