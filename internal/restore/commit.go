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
)

const noLeaderEpoch = -1

// setGroups commits the offsets of a topic's groups. A group that fails does not stop the others.
func (r *Restore) setGroups(ctx context.Context, t *Topic) []error {
	for _, p := range t.Partitions {
		if p.job.Mode != Append || !p.hasPendingGroups() {
			continue
		}
		if err := withRetries(ctx, func() error { return r.translateAppendedOffsets(ctx, p) }); err != nil {
			return []error{fmt.Errorf("no group of %s is set: finding the appended records in %s: %w", t.Name, p, err)}
		}
	}

	var failures []error
	pending := t.pendingGroups()
	for _, name := range slices.Sorted(maps.Keys(pending)) {
		positions := pending[name]

		err := withRetries(ctx, func() error { return r.commitGroup(ctx, t, name, positions) })
		if meansGroupIsActive(err) {
			err = ErrGroupActive
		}
		if err != nil {
			failures = append(failures, &GroupFailedError{Topic: t.Name, Group: name, Cause: err})
		}

		if err := t.journal.update(func() { recordCommits(positions) }); err != nil {
			return append(failures, err)
		}
	}
	return failures
}

// meansGroupIsActive reports whether a commit was refused because the group has members, and we are not one.
func meansGroupIsActive(err error) bool {
	return errors.Is(err, kerr.UnknownMemberID) ||
		errors.Is(err, kerr.RebalanceInProgress) ||
		errors.Is(err, kerr.IllegalGeneration)
}

// recordCommits notes in the jobs which of a group's positions have been set, and marks as failed those that
// are still pending. It must be called inside an update of the journal.
func recordCommits(positions []*Group) {
	for _, group := range positions {
		switch {
		case group.isPending():
			group.State = Failed
		case group.State == Restored:
			j := group.partition.job
			j.Groups = append(j.Groups, group.Name)
		}
	}
}

// commitGroup sets those of one group's positions in a topic that are pending. It is safe to repeat.
func (r *Restore) commitGroup(ctx context.Context, t *Topic, name string, positions []*Group) error {
	// The group may have begun to read the topic since the plan was made.
	existing, err := r.cluster.admin.FetchOffsets(ctx, name)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}

	offsets := kadm.Offsets{}
	for _, group := range positions {
		partition := group.partition.Log.Partition
		if found, ok := existing.Lookup(t.Name, partition); ok && found.Err == nil {
			if remark := group.observeTargetOffset(found.At, r.options.OverwriteGroups); remark != nil {
				r.options.Warn(remark)
			}
		}

		if group.isPending() {
			offsets.Add(kadm.Offset{
				Topic:       t.Name,
				Partition:   partition,
				At:          group.Offset,
				LeaderEpoch: noLeaderEpoch, // The source's leader epochs mean nothing in the target.
				Metadata:    group.metadata,
			})
		}
	}
	if len(offsets) == 0 {
		return nil
	}

	results, err := r.cluster.admin.CommitOffsets(ctx, name, offsets)
	for _, group := range positions {
		result, answered := results.Lookup(t.Name, group.partition.Log.Partition)
		switch {
		case answered && result.Err == nil:
			group.State = Restored
		case group.isPending():
			err = cmp.Or(err, result.Err, errMismatchedReply)
		}
	}
	return err
}

// translateAppendedOffsets gives each pending group the offset of its next record in the target. That takes
// reading the target, because the appended records lie among those of other producers.
func (r *Restore) translateAppendedOffsets(ctx context.Context, p *Partition) error {
	leaderID, err := r.cluster.leaderID(ctx, p, time.Now())
	if err != nil {
		return err
	}
	log := targetLog{TopicPartition: p.target(), leader: r.cluster.broker(leaderID)}
	logStart, err := log.logStart(ctx)
	if err != nil {
		return err
	}

	groupsAhead := slices.DeleteFunc(p.groupsBySavedOffset(), func(g *Group) bool { return !g.isPending() })
	readFrom := position{target: max(logStart, p.job.Start)}
	for ours, err := range p.job.appendedBatches(ctx, log, readFrom, p.job.End) {
		if err != nil {
			return err
		}

		for len(groupsAhead) > 0 && groupsAhead[0].recordsBefore < ours.sentAfter() {
			// If the group's next record has expired from the target, the group gets the first one that is left.
			group := groupsAhead[0]
			intoBatch := max(0, group.recordsBefore-ours.sentBefore)
			group.Offset = max(logStart, ours.offset+intoBatch)
			groupsAhead = groupsAhead[1:]
		}
	}

	for _, group := range groupsAhead {
		group.Offset = max(logStart, p.job.End)
	}
	return nil
}
