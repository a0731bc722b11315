package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/replica"
)

// Topic is a topic of the target, and what goes into it.
type Topic struct {
	Name              string
	Partitions        []*Partition // The selected ones.
	Create            bool
	PartitionCount    int32
	ReplicationFactor int16 // -1 for the cluster's default.

	id         checkpoint.TopicID
	saved      replica.Topic
	shared     bool // It has records that the journal does not account for.
	operations operations
	settings   settings
	journal    *journal
	leaders    leaders

	notes     []string
	obstacles []error
	failures  []error
}

func (t *Topic) note(format string, args ...any) {
	t.notes = append(t.notes, fmt.Sprintf(format, args...))
}

func (t *Topic) refuse(format string, args ...any) {
	t.obstacles = append(t.obstacles, fmt.Errorf(format, args...))
}

// loads reports whether there are records still to write.
func (t *Topic) loads() bool {
	return slices.ContainsFunc(t.Partitions, (*Partition).loads)
}

// inspect looks at the topic in the target and in the journal, and settles each partition's job.
func (r *Restore) inspect(ctx context.Context, t *Topic) (err error) {
	last := t.Partitions[len(t.Partitions)-1].Log
	if t.saved, err = r.view.Topic(last.Identity); err != nil {
		return err
	}
	if t.journal, err = openJournal(r.options.JournalDir, r.cluster.id, t.Name); err != nil {
		return err
	}
	found, err := r.cluster.describe(ctx, t.Name, true)
	if err != nil {
		return err
	}
	t.operations = operations(found.AuthorizedOperations)
	switch err := kerr.ErrorForCode(found.ErrorCode); {
	case errors.Is(err, kerr.UnknownTopicOrPartition) && r.options.Mode == GroupsOnly:
		return fmt.Errorf("the target has no topic %s: bring its records back first, or check --rename", t.Name)
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		t.Create, t.PartitionCount = true, max(t.saved.Partitions, last.Partition+1)
		t.ReplicationFactor = cmp.Or(r.options.ReplicationFactor, t.saved.ReplicationFactor, -1)
		t.journal.forget()
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return missing("Describe", "topic "+t.Name)
	case err != nil:
		return fmt.Errorf("describing topic %s: %w", t.Name, err)
	case int(last.Partition) >= len(found.Partitions):
		return fmt.Errorf("%s has %d partitions in the target, and the selection goes up to partition %d: add partitions, or use -p or --rename",
			t.Name, len(found.Partitions), last.Partition)
	default:
		t.id, t.PartitionCount, t.ReplicationFactor = found.TopicID, int32(len(found.Partitions)), int16(len(found.Partitions[0].Replicas))
		if t.journal.TopicID != "" && t.journal.TopicID != t.id.String() {
			t.journal.forget()
		}
		if err := r.inspectPartitions(ctx, t); err != nil {
			return err
		}
	}
	var excerpts []excerpt.Excerpt
	for _, p := range t.Partitions {
		if err := r.assign(p); err != nil {
			return err
		}
		excerpts = append(excerpts, p.Excerpt)
	}
	if t.loads() {
		t.notes = append(t.notes, excerpt.Shortfalls(t.saved, excerpts, r.options.Range)...)
	}
	return r.planSettings(ctx, t)
}

func (r *Restore) inspectPartitions(ctx context.Context, t *Topic) error {
	found := make([]int64, t.PartitionCount)
	err := retry(ctx, func() error {
		ends, err := r.cluster.admin.ListEndOffsets(ctx, t.Name)
		if err != nil {
			return err
		}
		for i := range found {
			end, ok := ends.Lookup(t.Name, int32(i))
			if found[i] = end.Offset; !ok || end.Err != nil {
				found[i] = checkpoint.Unknown
			}
		}
		for _, p := range t.Partitions {
			if p.foundEnd = found[p.Log.Partition]; p.foundEnd == checkpoint.Unknown {
				return cmp.Or(ends[t.Name][p.Log.Partition].Err, error(kerr.LeaderNotAvailable))
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("reading the end offsets of %s: %w", t.Name, err)
	}
	for _, p := range t.Partitions {
		// A run that was killed before it knew the topic's id wrote nothing, so this topic is someone else's.
		if t.journal.TopicID == "" && p.foundEnd > 0 {
			t.journal.forget()
		}
		// Before Kafka 2.8 there are no topic ids, so a topic of the same name that others have written to must do.
		same := p.Log.TopicID == t.id && !t.id.IsZero() ||
			p.Log.TopicID.IsZero() && p.Log.Topic == t.Name && p.foundEnd > 0 && t.journal.Jobs == nil
		if same && p.Log.ClusterID == r.cluster.id && (p.Log.SetAside == "" || r.options.Mode != Append) {
			return fmt.Errorf("%s is the very topic that these records came from: check -b, or use --rename; only a tail goes back, by --set-aside with --append", t.Name)
		}
	}
	for i, end := range found {
		t.shared = t.shared || end != 0 && !slices.ContainsFunc(t.journal.Jobs, func(j *job) bool {
			alone := j.Mode == Original || j.Mode == Renumber || j.Mode == Append && j.Start == 0
			return int(j.Source.Partition) == i && alone && (!j.Done || end <= j.End)
		})
	}
	return nil
}

// startOver says how to begin anew. It suggests deleting only a topic that a restore made and no one is known to use.
func (t *Topic) startOver() string {
	if t.journal.Created && !t.shared {
		return "restore into a new topic with --rename, or delete the topic, with whatever others have written to it, and restore it again"
	}
	return "restore into a new topic with --rename"
}

// assign takes up the partition's job from the journal, or else makes a new one.
func (r *Restore) assign(p *Partition) (err error) {
	t, mode := p.topic, r.options.Mode
	if p.Excerpt, err = excerpt.Of(r.view, p.Log, r.options.Range); err != nil {
		return err
	}
	for _, j := range t.journal.Jobs {
		if j.Source.Partition != p.Log.Partition {
			continue
		}
		sameMode := j.Mode == mode || mode == GroupsOnly && j.Mode == Original && j.Done
		sameRange := j.RangeText == r.options.RangeText || j.From == p.From && j.To == p.To
		overlaps := j.Source == p.Log.Identity && (mode == GroupsOnly || j.From < p.To && p.From < j.To)
		switch {
		case p.foundEnd == 0 && j.Done && j.End > 0, p.foundEnd == 0 && j.Spoiled != "":
			p.replaces = append(p.replaces, j) // The topic was created anew on a cluster without topic ids.
		case j.Spoiled != "" && (overlaps || mode != Append):
			return spoiled(p, j.Spoiled)
		case j.Spoiled != "":
		case j.Source == p.Log.Identity && sameMode && sameRange:
			return p.resume(j)
		case p.foundEnd == 0:
			p.replaces = append(p.replaces, j)
		case overlaps && !j.Done:
			return fmt.Errorf("%s has a part of offsets %d to %d of %s, from an unfinished restore in mode %s: repeat that command's flags, or use another topic",
				p, j.From, j.To-1, p.Log.Identity, j.Mode)
		case overlaps:
			return fmt.Errorf("%s already has offsets %d to %d of %s, restored in mode %s: repeat that command's flags, or use another topic",
				p, j.From, j.To-1, p.Log.Identity, j.Mode)
		case !j.Done && j.Mode != Append:
			return fmt.Errorf("a restore of %s into %s is unfinished: run that command again first, or else %s", j.Source, p, t.startOver())
		}
	}
	switch {
	case p.foundEnd > 0 && (mode == Original || mode == Renumber):
		return fmt.Errorf("%s is not empty in the target: it ends at offset %d, and the journal in %s knows of no such restore\n"+
			"Use --rename for a new topic, or --append to add the records under new offsets", p, p.foundEnd, r.options.JournalDir)
	case mode == GroupsOnly && p.foundEnd < p.To:
		return fmt.Errorf("%s ends at offset %d in the target, and the selection at %d: give the -o or --until with which it was exported", p, p.foundEnd, p.To)
	}
	p.job = &job{Source: p.Log.Identity, RangeText: r.options.RangeText, From: p.From, To: p.To, Mode: mode, Epochs: []int64{0}}
	if mode == GroupsOnly {
		p.job.Done, p.job.Start, p.job.End = true, p.From, p.To
	}
	return nil
}

func (p *Partition) resume(j *job) error {
	if j.Done && p.foundEnd < j.End {
		return fmt.Errorf("%s was restored up to offset %d, and now ends at %d: the target has lost records\nOnce it is sound, %s",
			p, j.End, p.foundEnd, p.topic.startOver())
	}
	if p.To > j.To {
		p.topic.note("%s keeps the selection of its first run, which ends before offset %d", p, j.To)
	}
	p.job, p.Resumed, p.From, p.To = j, true, j.From, j.To
	return nil
}

func spoiled(p *Partition, why string) error {
	return fmt.Errorf("%s cannot be completed: %s\nThe store is unharmed. Keep other producers away, and %s", p, why, p.topic.startOver())
}
