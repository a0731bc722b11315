package store

import (
	"context"
	"time"

	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/logstore/retention"
	"replicate.example/replicate/internal/replica"
)

// Retention says what a store may drop. The zero value keeps everything for ever.
// No policy touches set-aside tails, superseded generations, or what an archive has yet to receive.
type Retention struct {
	Source bool          `json:"source,omitempty"` // Drop what the source has dropped, as a Kafka follower does.
	Age    time.Duration `json:"age_ns,omitempty"` // Drop batches stored longer ago than this.
	Bytes  int64         `json:"bytes,omitempty"`  // Drop the batches stored first, until the store's are this size.

	// PruneCompacted lets Age and Bytes apply to compacted topics, whose old records are still live.
	PruneCompacted bool `json:"prune_compacted,omitempty"`
}

// ParseRetention reads "forever", "source", an age such as "30d" or a size such as "500GiB".
func ParseRetention(text string) (Retention, error) {
	policy, err := retention.Parse(text)
	return Retention(policy), err
}

// String returns the policy in the form that ParseRetention reads, with sizes rounded.
func (r Retention) String() string {
	return retention.Policy(r).String()
}

// Retention returns the policy in force.
func (s *Store) Retention() Retention {
	return Retention(s.internal().Retention())
}

// Retention returns the policy that is kept in the store.
func (v *View) Retention() (Retention, error) {
	policy, err := v.internal().Retention()
	return Retention(policy), err
}

// SetRetention keeps a policy in the store. ApplyRetention acts on it.
func (s *Store) SetRetention(r Retention) error {
	return s.internal().SetRetention(retention.Policy(r))
}

// ApplyRetention applies the store's policy once, and frees disk space if enough has gathered.
func (s *Store) ApplyRetention(ctx context.Context) (Plan, error) {
	plan, err := s.internal().ApplyRetention(ctx)
	return publicPlan(plan), publicError(err)
}

// Plan is what a retention policy would do.
type Plan struct {
	Removals  []Removal
	Spared    []SparedTopic
	Protected int64 // The bytes that an age or a size may not touch.
}

// SparedTopic is a topic that a policy leaves alone, and why.
type SparedTopic struct{ Topic, Why string }

// Removal is a part of a log to remove.
type Removal struct {
	Log    Log
	Before int64 // The log's new start.
	Whole  bool  // Remove the log itself too.
	Bytes  int64 // How many bytes of batches go.
	Reason Reason
}

// PlanRetention works out what a policy would remove from the given logs at the given time.
// A size counts those logs alone.
func (v *View) PlanRetention(r Retention, logs []Log, now time.Time) (Plan, error) {
	plan, err := v.internal().PlanRetention(retention.Policy(r), convertAll(logs, Log.internal), now)
	return publicPlan(plan), publicError(err)
}

// PlanBefore describes the removal of a log's records before an offset.
func (v *View) PlanBefore(log Log, offset int64) (Removal, error) {
	removal, err := v.internal().PlanBefore(log.internal(), offset)
	return publicRemoval(removal), publicError(err)
}

// PlanWhole describes the removal of a whole log.
func PlanWhole(log Log) Removal {
	return publicRemoval(logstore.PlanWhole(log.internal()))
}

// CheckRemovals returns an error that wraps ErrNotArchived if Prune would.
func (v *View) CheckRemovals(removals []Removal) error {
	return v.internal().CheckRemovals(convertAll(removals, Removal.internal))
}

// Prune carries out the removals in bounded steps, between which mirroring goes on. Each step is
// durable, and an interrupted call can be made again. Reclaim then frees the disk space.
func (s *Store) Prune(ctx context.Context, removals []Removal) error {
	return publicError(s.internal().Prune(ctx, convertAll(removals, Removal.internal)))
}

// Reclaim gives the disk back the space of what has been pruned. It works one table at a time, so it
// needs little room itself, and mirroring goes on meanwhile.
func (s *Store) Reclaim(ctx context.Context) error {
	return publicError(s.internal().Reclaim(ctx))
}

func (r Removal) internal() logstore.Removal {
	return logstore.Removal{
		Log:    r.Log.internal(),
		Before: r.Before,
		Whole:  r.Whole,
		Bytes:  r.Bytes,
		Reason: replica.Reason(r.Reason),
	}
}

func publicRemoval(r logstore.Removal) Removal {
	return Removal{Log: publicLog(r.Log), Before: r.Before, Whole: r.Whole, Bytes: r.Bytes, Reason: Reason(r.Reason)}
}

func publicPlan(p logstore.Plan) Plan {
	return Plan{
		Removals:  convertAll(p.Removals, publicRemoval),
		Spared:    convertAll(p.Spared, func(t retention.SparedTopic) SparedTopic { return SparedTopic(t) }),
		Protected: p.Protected,
	}
}
