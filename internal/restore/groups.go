package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
	"replicate.example/replicate/internal/ui/nearest"
)

// Group is one consumer group's position in one partition.
type Group struct {
	Name    string
	Saved   int64
	Offset  int64 // In the target. When appending it is -1 until the records are in.
	Found   int64 // What it had in the target before, or -1.
	Clamped bool  // The saved offset lies outside what is restored.
	State   State

	metadata string
	rank     int64 // How many of the restored records lie before the saved offset.
}

func (g *Group) pending() bool { return g.State == Planned }

// planGroups reads the partition's saved offsets.
func (r *Restore) planGroups(p *Partition) error {
	if !r.options.Groups {
		return nil
	}
	saved, err := r.view.GroupOffsets(p.Log, time.Time{})
	if err != nil {
		return err
	}
	earlier, err := r.view.GroupOffsets(p.Log, r.options.GroupsAt)
	if err != nil {
		return err
	}
	for _, s := range saved {
		if len(r.options.GroupNames) > 0 && !slices.Contains(r.options.GroupNames, s.Group) {
			p.otherGroups = append(p.otherGroups, s.Group)
			continue
		}
		// A group that was first seen after the point in time has only its latest offset to go by.
		if i, ok := slices.BinarySearchFunc(earlier, s.Group, func(g replica.GroupOffset, name string) int { return cmp.Compare(g.Group, name) }); ok {
			s = earlier[i]
		}
		g := &Group{Name: s.Group, Saved: s.Offset, Found: -1, State: Planned, metadata: s.Metadata}
		if slices.Contains(p.job.Groups, g.Name) {
			g.State = Unchanged
		}
		p.Groups = append(p.Groups, g)
	}
	return nil
}

func (p *Partition) groupsByOffset() []*Group {
	return slices.SortedFunc(slices.Values(p.Groups), func(a, b *Group) int { return cmp.Compare(a.Saved, b.Saved) })
}

// placeGroups works out the groups' offsets in the target, once the partition has been measured.
func (p *Partition) placeGroups() {
	for _, g := range p.Groups {
		g.Clamped = g.Saved < p.From || g.Saved > p.To
		switch {
		case !g.pending() || p.job.Mode == Append:
			g.Offset = -1
		case p.job.Mode == Renumber:
			g.Offset = g.rank
		default:
			g.Offset = min(max(g.Saved, p.job.Start), p.To)
		}
		if g.Clamped && g.pending() {
			bound, at := "ends", p.To
			if g.Saved < p.From {
				bound, at = "starts", p.From
			}
			p.notes = append(p.notes, fmt.Sprintf("group %q was at offset %d of %s, and the copy %s at %d: it is clamped to that", g.Name, g.Saved, p.Log.Identity, bound, at))
		}
	}
}

// reviewGroups checks the groups that are to be set.
func (r *Restore) reviewGroups(ctx context.Context) error {
	if err := task.Each(ctx, r.Topics, topicsAtOnce, r.findGroups); err != nil {
		return err
	}
	pending := map[string]*Topic{}
	var chosen, others []string
	for _, p := range r.Partitions() {
		others = append(others, p.otherGroups...)
		for _, g := range p.Groups {
			if chosen = append(chosen, g.Name); g.pending() {
				pending[g.Name] = p.topic
			}
		}
	}
	for _, name := range r.options.GroupNames {
		if !slices.Contains(chosen, name) {
			return fmt.Errorf("the selection has no saved offset of group %q%s", name, cmp.Or(nearest.Hint(name, others), "; replicate groups lists them"))
		}
	}
	if r.options.Groups && len(chosen) == 0 {
		r.Topics[0].note("the selection has no saved group offsets")
	}
	if len(pending) == 0 {
		return nil
	}
	names := slices.Sorted(maps.Keys(pending))
	for _, name := range names {
		if allowed, err := r.cluster.mayCommit(ctx, name); err != nil {
			return err
		} else if t := pending[name]; !allowed {
			t.obstacles = append(t.obstacles, missing("Read", fmt.Sprintf("group %q", name)))
		}
	}
	// Each broker is asked in turn, because looking for a coordinator makes a new cluster create its offsets topic.
	for _, broker := range r.cluster.brokers {
		response, err := (&kmsg.DescribeGroupsRequest{Groups: names}).RequestWith(ctx, direct{r.cluster.clients[0], broker})
		if err != nil {
			continue // This is only a forecast. The commit itself is refused for an active group.
		}
		for _, g := range response.Groups {
			if t := pending[g.Group]; t != nil && len(g.Members) > 0 {
				t.note("group %q is active in the target, so its offsets cannot be set: stop its consumers first", g.Group)
			}
		}
	}
	return nil
}

// placement is a group's position together with its partition.
type placement struct {
	*Group
	partition *Partition
}

// pendingGroups returns the positions that are still to be set, by group.
func (t *Topic) pendingGroups() map[string][]placement {
	byGroup := map[string][]placement{}
	for _, p := range t.Partitions {
		for _, g := range p.Groups {
			if g.pending() {
				byGroup[g.Name] = append(byGroup[g.Name], placement{g, p})
			}
		}
	}
	return byGroup
}

// meet takes in the offset that the group has in the target, and returns a remark if that is news.
// Moving a group that already reads the topic would make it skip records, or read them twice.
func (g placement) meet(found int64, overwrite bool) (remark string) {
	if found < 0 || found == g.Found || !g.pending() {
		return ""
	}
	if g.Found = found; found == g.Offset {
		return ""
	}
	remark = fmt.Sprintf("group %q is at offset %d of %s in the target", g.Name, found, g.partition)
	if overwrite {
		return remark + ", and is moved from there"
	}
	g.State, g.Offset = Unchanged, found
	return remark + ", and stays there: --overwrite-groups sets the saved offset"
}

// findGroups looks for the offsets that the groups already have. As in reviewGroups, it asks every
// broker and is only a forecast: commit looks again.
func (r *Restore) findGroups(ctx context.Context, t *Topic) error {
	if t.Create {
		return nil
	}
	byGroup := t.pendingGroups()
	for _, name := range slices.Sorted(maps.Keys(byGroup)) {
		wanted, byPartition := kmsg.OffsetFetchRequestTopic{Topic: t.Name}, map[int32]placement{}
		for _, g := range byGroup[name] {
			wanted.Partitions, byPartition[g.partition.Log.Partition] = append(wanted.Partitions, g.partition.Log.Partition), g
		}
		for _, broker := range r.cluster.brokers {
			request := &kmsg.OffsetFetchRequest{Group: name, Topics: []kmsg.OffsetFetchRequestTopic{wanted}}
			response, err := request.RequestWith(ctx, direct{r.cluster.clients[0], broker})
			if err != nil || response.ErrorCode != 0 {
				continue
			}
			topic, _ := only(response.Topics)
			for _, found := range topic.Partitions {
				if g, ok := byPartition[found.Partition]; ok && found.ErrorCode == 0 {
					if remark := g.meet(found.Offset, r.options.OverwriteGroups); remark != "" {
						t.note("%s", remark)
					}
				}
			}
			break
		}
	}
	return ctx.Err()
}

// setGroups commits the offsets of a topic's groups, each group once.
func (r *Restore) setGroups(ctx context.Context, t *Topic) (failures []error) {
	for _, p := range t.Partitions {
		if p.job.Mode == Append && slices.ContainsFunc(p.Groups, (*Group).pending) {
			if err := retry(ctx, func() error { return r.placeAppended(ctx, p) }); err != nil {
				return []error{fmt.Errorf("finding the appended records in %s: %w", p, err)}
			}
		}
	}
	byGroup := t.pendingGroups()
	for _, name := range slices.Sorted(maps.Keys(byGroup)) {
		err := retry(ctx, func() error { return r.commit(ctx, t, name, byGroup[name]) })
		if errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) {
			err = errors.New("it is active in the target; stop its consumers")
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("the records of %s are in, but group %q is not set: %w\nRun the same command again to set it", t.Name, name, err))
		}
		err = t.journal.update(func() {
			for _, g := range byGroup[name] {
				if g.pending() {
					g.State = Failed
				} else if g.State == Restored {
					g.partition.job.Groups = append(g.partition.job.Groups, name)
				}
			}
		})
		if err != nil {
			return append(failures, err)
		}
	}
	return failures
}

func (r *Restore) commit(ctx context.Context, t *Topic, group string, placements []placement) error {
	existing, err := r.cluster.admin.FetchOffsets(ctx, group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	offsets := kadm.Offsets{}
	for _, g := range placements {
		partition := g.partition.Log.Partition
		if own, ok := existing.Lookup(t.Name, partition); ok && own.Err == nil {
			if remark := g.meet(own.At, r.options.OverwriteGroups); remark != "" {
				r.options.Logger.Warn(remark)
			}
		}
		if g.pending() {
			// The old leader epochs mean nothing in the new topic.
			offsets.Add(kadm.Offset{Topic: t.Name, Partition: partition, At: g.Offset, LeaderEpoch: -1, Metadata: g.metadata})
		}
	}
	if len(offsets) == 0 {
		return nil
	}
	results, err := r.cluster.admin.CommitOffsets(ctx, group, offsets)
	for _, g := range placements {
		if result, ok := results.Lookup(t.Name, g.partition.Log.Partition); ok && result.Err == nil {
			g.State = Restored
		} else if g.pending() {
			err = cmp.Or(err, result.Err, errReply)
		}
	}
	return err
}

// placeAppended finds the groups' next records among those of the topic's other producers.
func (r *Restore) placeAppended(ctx context.Context, p *Partition) error {
	leader, err := r.cluster.leader(ctx, p.topic, p.Log.Partition, time.Now())
	if err != nil {
		return err
	}
	w := &writer{Partition: p, r: r, leader: direct{r.cluster.clients[0], leader}}
	start, err := w.offset(ctx, earliest, consumer)
	if err != nil {
		return err
	}
	groups := slices.DeleteFunc(p.groupsByOffset(), func(g *Group) bool { return !g.pending() })
	for l, err := range w.landings(ctx, cursor{target: max(start, p.job.Start)}, p.job.End) {
		if err != nil {
			return err
		}
		for ; len(groups) > 0 && groups[0].rank < l.rank+l.count; groups = groups[1:] {
			groups[0].Offset = max(start, l.offset+max(0, groups[0].rank-l.rank))
		}
	}
	for _, g := range groups {
		g.Offset = max(start, p.job.End)
	}
	return nil
}
