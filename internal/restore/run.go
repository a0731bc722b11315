package restore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"replicate.example/replicate/internal/task"
)

// Run carries out the plan. A partition that fails does not stop the others, but its topic keeps the
// settings for loading as long as another run could finish it, and its groups are not set.
func (r *Restore) Run(ctx context.Context) error {
	err := r.run(ctx)
	if err != nil {
		r.warnOfOwed()
	}
	return err
}

func (r *Restore) run(ctx context.Context) error {
	if err := r.Obstacle(); err != nil {
		return err
	}
	topics := slices.DeleteFunc(slices.Clone(r.Topics), func(t *Topic) bool { return !t.hasWork() })
	for _, t := range topics {
		lock, err := t.journal.lock()
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	loading := slices.DeleteFunc(r.Partitions(), func(p *Partition) bool { return !p.loads() })
	if slices.ContainsFunc(loading, func(p *Partition) bool { return !p.Resumed }) {
		id, _, err := r.cluster.newProducer(ctx, nil)
		if err != nil {
			return err
		}
		for _, p := range loading {
			if !p.Resumed {
				p.job.ProducerID = id
			}
		}
	}
	if err := task.Each(ctx, topics, topicsAtOnce, r.begin); err != nil {
		return err
	}
	err := task.Each(ctx, loading, partitionsAtOnce, func(_ context.Context, p *Partition) error {
		p.err = r.write(ctx, p)
		p.finished = p.err == nil
		return nil
	})
	// Also after an interruption: a partition that is known to be in cannot be spoiled by what comes after it.
	for _, t := range topics {
		err = cmp.Or(err, t.recordFinished())
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	err = task.Each(ctx, topics, topicsAtOnce, func(ctx context.Context, t *Topic) error {
		t.failures = r.finish(ctx, t)
		return nil
	})
	var failures []error
	for _, t := range topics {
		failures = append(failures, t.failures...)
	}
	return cmp.Or(err, ctx.Err(), firstFew(failures))
}

// begin records the jobs, and then readies the topic. The journal comes first, or a topic left under
// the settings for loading would pass for one that the user had set up so.
func (r *Restore) begin(ctx context.Context, t *Topic) error {
	j := t.journal
	err := j.update(func() {
		j.Runs, j.Created = j.Runs+1, j.Created || t.Create
		j.Owed, j.Given = t.settings.owed, config(j.Given).with(r.options.TopicConfig)
		for _, p := range t.Partitions {
			if len(p.replaces) > 0 {
				j.Jobs = slices.DeleteFunc(j.Jobs, func(old *job) bool { return slices.Contains(p.replaces, old) })
			}
			if !p.Resumed {
				j.Jobs = append(j.Jobs, p.job)
			}
		}
		if !t.Create {
			j.TopicID = t.id.String()
		}
	})
	if err != nil {
		return err
	}
	if !t.Create {
		return r.cluster.alter(ctx, t.Name, t.settings.initial, false)
	}
	if t.id, _, err = r.cluster.create(ctx, t, t.settings.initial, false); err != nil {
		return err
	}
	if t.id.IsZero() { // Some services give the id only in their metadata.
		err = retry(ctx, func() error {
			found, err := r.cluster.describe(ctx, t.Name, false)
			t.id = found.TopicID
			return cmp.Or(err, refusal(found.ErrorCode, nil))
		})
		if err != nil {
			return fmt.Errorf("describing topic %s: %w", t.Name, err)
		}
	}
	return j.update(func() { j.TopicID = t.id.String() })
}

func (t *Topic) recordFinished() error {
	return t.journal.update(func() {
		for _, p := range t.Partitions {
			if p.finished {
				p.job.Done, p.job.End = true, p.end
			}
		}
	})
}

// finish applies the final settings and sets the groups.
func (r *Restore) finish(ctx context.Context, t *Topic) (failures []error) {
	j, hopeless := t.journal, false
	for _, p := range t.Partitions {
		if p.err != nil && p.job.Spoiled != "" {
			failures, hopeless = append(failures, p.err), true
		} else if p.err != nil {
			failures = append(failures, fmt.Errorf("%s: %w\nMend that and run the same command again: it goes on where it stopped", p, p.err))
		}
	}
	if hopeless { // No later run would put the settings back, and others are using the topic.
		if err := r.settle(ctx, t); err != nil {
			failures = append(failures, err)
		}
	}
	if failures != nil {
		return failures
	}
	if i := slices.IndexFunc(j.Jobs, func(other *job) bool { return !other.Done && other.Spoiled == "" }); i >= 0 && len(j.Owed) > 0 {
		r.options.Logger.Warn("the topic keeps its settings for loading until another restore into it is finished", "topic", t.Name, "unfinished", j.Jobs[i].Source.String())
	} else if err := r.settle(ctx, t); err != nil {
		return []error{fmt.Errorf("%w\nThe records are in; run the same command again to apply the settings", err)}
	}
	return r.setGroups(ctx, t)
}

// settle ends the settings for loading.
func (r *Restore) settle(ctx context.Context, t *Topic) error {
	j := t.journal
	if len(j.Owed) == 0 {
		return nil
	}
	if err := r.cluster.alter(ctx, t.Name, j.Owed, false); err != nil {
		return err
	}
	return j.update(func() { j.Owed = nil })
}
