package restore

import (
	"context"
	"fmt"
	"iter"
	"math"
	"slices"
	"sync/atomic"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/replica"
)

// Partition is one log on its way into the target.
type Partition struct {
	excerpt.Excerpt
	excerpt.Unsettled
	Padding
	Records, Bytes int64 // Those that are committed, and the size of their stored batches.
	Resumed        bool  // An earlier run began it, and may have finished it.
	Groups         []*Group

	topic    *Topic
	job      *job
	replaces []*job // Of earlier runs that left nothing behind.
	foundEnd int64  // The target's log end when the plan was made.

	writes         int64    // Roughly how many round trips it takes.
	oldest, newest int64    // Of the batches' timestamps. Newest is -1 if there are none.
	otherGroups    []string // Saved, but not asked for.
	notes          []string
	obstacle       error

	reached  atomic.Int64 // The offset in the store up to which it is restored.
	filled   atomic.Int64 // How much of the filler is in.
	end      int64        // In the target, once it is loaded.
	finished bool         // By this run.
	err      error
}

// String names the partition in the target.
func (p *Partition) String() string { return fmt.Sprintf("%s-%d", p.topic.Name, p.Log.Partition) }

func (p *Partition) loads() bool { return !p.job.Done }

// run is committed records at consecutive offsets, all from one stored batch.
type run struct {
	offset, count int64
	stored        batch.Batch
	entries       []batch.Entry // Nil if the run is all of the stored batch, and that can be sent as it is.
}

func (r run) end() int64 { return r.offset + r.count }

// runs yields an excerpt's committed records. Batches larger than the limit are decoded, to be split.
func runs(ctx context.Context, view logread.Reader, e excerpt.Excerpt, limit int, hidden *excerpt.Unsettled) iter.Seq2[run, error] {
	return func(yield func(run, error) bool) {
		for b, err := range e.Batches(ctx, view) {
			switch {
			case err != nil:
				yield(run{}, err)
			case b.Control() || b.Count() == 0:
			case b.Transaction.Outcome != replica.Committed:
				hidden.Observe(b.Transaction)
			case b.Whole() && !b.Thinned() && !b.LogAppendTime() && len(b.Batch) <= limit:
				if !yield(run{offset: b.StartOffset, count: b.EndOffset - b.StartOffset, stored: b.Batch}, nil) {
					return
				}
			default:
				entries, err := b.Entries(b.StartOffset, b.EndOffset)
				if err != nil {
					yield(run{}, e.Undecodable(b, err))
					return
				}
				for len(entries) > 0 {
					n := 1
					for n < len(entries) && entries[n].Offset == entries[n-1].Offset+1 {
						n++
					}
					if !yield(run{entries[0].Offset, int64(n), b.Batch, entries[:n]}, nil) {
						return
					}
					entries = entries[n:]
				}
			}
		}
	}
}

// survey reads all of a partition's excerpt, so that nothing in it can stop the restore halfway.
func (r *Restore) survey(ctx context.Context, p *Partition) (err error) {
	j := p.job
	if err := r.planGroups(p); err != nil {
		return err
	}
	translates := j.Mode == Renumber || j.Mode == Append
	if j.Done && (!translates || !slices.ContainsFunc(p.Groups, (*Group).pending)) {
		p.placeGroups()
		return nil
	}
	if p.notes, err = p.Gaps(r.view, r.options.AllowGaps || j.Done); err != nil {
		return err
	}
	digest, err := r.measure(ctx, p)
	if err != nil {
		return err
	}
	if p.Resumed && (p.Records != j.Records || digest != j.Digest) {
		return fmt.Errorf("offsets %d to %d of %s have changed in the store since the restore into %s began: use a snapshot of the store, or else %s",
			p.From, p.To-1, p.Log.Identity, p, p.topic.startOver())
	}
	j.Records, j.Digest = p.Records, digest
	if j.Mode == Append && !p.Resumed {
		j.Start = p.foundEnd
	}
	p.notes = append(p.notes, p.Notes(p.Log)...)
	p.placeGroups()
	return nil
}

// measure counts the records and the holes between them, and returns a digest of the records.
func (r *Restore) measure(ctx context.Context, p *Partition) (digest uint32, err error) {
	limit := p.topic.settings.batchLimit()
	needsKeys := p.job.Mode == Append && p.topic.settings.compacted() && len(p.topic.settings.owed) == 0
	decodeAbove := limit
	if needsKeys {
		decodeAbove = 0
	}
	p.oldest, p.newest = math.MaxInt64, -1
	groups, next := p.groupsByOffset(), p.From
	for run, err := range runs(ctx, r.view, p.Excerpt, decodeAbove, &p.Unsettled) {
		if err != nil {
			return 0, err
		}
		p.countHole(next, run.offset)
		for ; len(groups) > 0 && groups[0].Saved < run.end(); groups = groups[1:] {
			groups[0].rank = p.Records + max(0, groups[0].Saved-run.offset)
		}
		if run.entries == nil {
			if p.Bytes += int64(len(run.stored)); run.stored.Codec() != 0 {
				p.writes++
			}
		} else {
			p.Bytes += int64(len(run.stored)) * run.count / max(run.count, int64(run.stored.Count()))
		}
		for _, e := range run.entries {
			if p.obstacle == nil {
				p.obstacle = p.checkRecord(e, run.stored.Codec(), limit, needsKeys)
			}
		}
		if stamp := run.stored.MaxTimestamp(); stamp >= 0 {
			p.oldest, p.newest = min(p.oldest, stamp), max(p.newest, stamp)
		}
		p.Records, next, digest = p.Records+run.count, run.end(), digest+run.stored.CRC()*uint32(run.count)
	}
	p.countHole(next, p.To)
	for _, g := range groups {
		g.rank = p.Records
	}
	return digest, nil
}

func (p *Partition) checkRecord(e batch.Entry, codec int8, limit int, needsKey bool) error {
	if needsKey && !e.HasKey() {
		return fmt.Errorf("offset %d of %s has no key, which the compacted topic %s would refuse: use --rename", e.Offset, p.Log.Identity, p.topic.Name)
	}
	if len(e.Body)+batch.Overhead <= limit {
		return nil
	}
	var alone batch.Builder
	alone.Add(e)
	size := len(alone.Finish(codec))
	switch {
	case size <= limit:
		return nil
	case size > maxBatchBytes:
		return fmt.Errorf("offset %d of %s takes %d bytes, over restore's limit of %d: use replicate export", e.Offset, p.Log.Identity, size, maxBatchBytes)
	}
	key := "max.message.bytes"
	if p.topic.settings.final.number("segment.bytes", 0) == int64(limit) {
		key = "segment.bytes"
	}
	return fmt.Errorf("offset %d of %s takes %d bytes, and %s takes %d at most: %s",
		e.Offset, p.Log.Identity, size, p.topic.Name, limit, p.topic.howToSet(key, fmt.Sprint(size+size/10)))
}

func (t *Topic) howToSet(key, value string) string {
	if t.Partitions[0].job.Mode == Append && !t.Create {
		return fmt.Sprintf("set %s=%s on the topic first", key, value)
	}
	return fmt.Sprintf("add --topic-config %s=%s", key, value)
}
