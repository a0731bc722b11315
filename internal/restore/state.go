package restore

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"replicate.example/replicate/internal/ui/progress"
)

// State says where a partition or a group stands.
type State string

// The states.
const (
	Planned   State = "planned"
	Restored  State = "restored"  // By this run.
	Unchanged State = "unchanged" // There was nothing left to do.
	Failed    State = "failed"
)

// State returns the partition's state.
func (p *Partition) State() State {
	switch {
	case p.finished:
		return Restored
	case p.job.Done:
		return Unchanged
	case p.err != nil:
		return Failed
	}
	return Planned
}

// Target returns the partition's topic in the target, and the offsets that it takes there.
// When appending, the end is -1 until the records are in.
func (p *Partition) Target() (topic string, start, end int64) {
	switch j := p.job; {
	case j.Done:
		end = j.End
	case j.Mode == Original:
		end = p.To
	case j.Mode == Renumber:
		end = p.Records
	default:
		end = -1
	}
	return p.topic.Name, p.job.Start, end
}

func (t *Topic) hasWork() bool {
	return len(t.settings.owed) > 0 || slices.ContainsFunc(t.Partitions, func(p *Partition) bool {
		return p.loads() || slices.ContainsFunc(p.Groups, (*Group).pending)
	})
}

// HasWork reports whether Run would write anything.
func (r *Restore) HasWork() bool { return slices.ContainsFunc(r.Topics, (*Topic).hasWork) }

// ClusterID returns the target's id.
func (r *Restore) ClusterID() string { return r.cluster.id }

// Notes returns the plan's remarks, a line each.
func (r *Restore) Notes() (notes []string) {
	for _, t := range r.Topics {
		if t.Create {
			notes = append(notes, fmt.Sprintf("%s will be created: partitions %d, replication factor %d, settings %s",
				t.Name, t.PartitionCount, t.ReplicationFactor, t.settings.initial.with(t.settings.owed)))
		} else if slices.ContainsFunc(t.Partitions, func(p *Partition) bool { return p.Resumed && p.loads() }) {
			notes = append(notes, fmt.Sprintf("%s goes on from an earlier run, by the journal %s", t.Name, t.journal.path))
		}
		notes = append(notes, t.notes...)
	}
	return append(notes, r.paddingNotes()...)
}

// String lists the settings that are not left to the cluster.
func (c config) String() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(c)) {
		if c[key] != "" {
			pairs = append(pairs, key+"="+c[key])
		}
	}
	if pairs == nil {
		return "as the cluster's defaults"
	}
	return strings.Join(pairs, " ")
}

// Progress returns a function that may be called while Run runs.
func (r *Restore) Progress() func() progress.Sample {
	loading := slices.DeleteFunc(r.Partitions(), func(p *Partition) bool { return !p.loads() })
	return func() progress.Sample {
		s := progress.Sample{Bytes: r.bytes.Load(), Partitions: len(loading)}
		for _, p := range loading {
			done := p.filled.Load() + max(0, p.reached.Load()-p.From)
			s.Done, s.Left = s.Done+done, s.Left+p.Filler+p.To-p.From-done
		}
		return s
	}
}
