package restore

import (
	"context"
	"fmt"
	"time"
)

const (
	// MaxMissing is the most offsets of a partition that markers stand in for.
	MaxMissing = 10_000_000
	// MaxFiller is the most filler that a partition gets. It takes hours, where export takes no time.
	MaxFiller = 100_000_000_000

	// A partition whose first record lies further than this from its start is made to start at that record.
	maxLeadingHole = 100_000
	// From this size a hole is filled sooner by a transaction than by markers.
	wideHole = 1000
	// One transaction takes this many offsets at most, so that it ends well within its timeout.
	transactionOffsets = 5_000_000
	transactionTimeout = time.Minute
)

// Padding counts the offsets that hold no record, by what takes them.
type Padding struct {
	Filler        int64 // Before the start, and deleted.
	Markers       int64
	AbortedFiller int64

	missing, holes         int64 // After the start.
	wideMissing, wideHoles int64 // The part of those that lies in wide holes.
	mayMark, mayFill       bool
}

// countHole notes that the offsets from one up to another hold no record.
func (p *Partition) countHole(from, to int64) {
	if p.job.Mode != Original {
		return
	}
	if p.Records == 0 {
		if to-from > maxLeadingHole {
			from = to
		}
		p.job.Start, p.Filler = from, from
	}
	if size := to - from; size > 0 {
		p.missing, p.holes = p.missing+size, p.holes+1
		if size >= wideHole {
			p.wideMissing, p.wideHoles = p.wideMissing+size, p.wideHoles+1
		}
	}
}

// transacts reports whether any hole is filled through the transaction coordinator.
func (p *Partition) transacts() bool {
	return p.missing > 0 && !p.mayMark || p.mayFill && p.wideHoles > 0
}

const transactionalPrefix = "replicate-restore-"

func (p *Partition) transactionalID() string { return transactionalPrefix + p.String() }

// reviewPadding chooses what takes the missing offsets.
func (r *Restore) reviewPadding(ctx context.Context, t *Topic, mayMark bool) error {
	// A resumed topic's policy may be owed as the cluster's default, which is not known here.
	compacted := t.settings.compacted() || t.settings.final["cleanup.policy"] == "" && t.saved.Compacted()
	var transacting *Partition
	for _, p := range t.Partitions {
		if !p.loads() {
			continue
		}
		p.mayMark, p.mayFill = mayMark, r.options.AbortedFiller && compacted
		if p.mayFill && mayMark {
			p.AbortedFiller = p.wideMissing - p.wideHoles
		} else if p.mayFill {
			p.AbortedFiller = p.missing - p.holes
		}
		if p.Markers = p.missing - p.AbortedFiller; p.transacts() {
			transacting = p
		}
		const others = "replicate export, which needs no padding; or --renumber, which packs the records under new offsets"
		switch {
		case p.Filler+p.AbortedFiller > MaxFiller:
			t.refuse("%s needs %d records of filler, over the limit of %d\nChoose %s", p, p.Filler+p.AbortedFiller, int64(MaxFiller), others)
		case p.missing > MaxMissing && !p.mayFill:
			t.refuse("%s has %d offsets without a record, over the limit of %d for markers\nChoose --aborted-filler, if the topic is compacted; %s",
				p, p.missing, MaxMissing, others)
		}
	}
	if r.options.AbortedFiller && !compacted {
		t.note("%s is not compacted, so it gets no aborted filler, which would stay for good", t.Name)
	}
	if transacting == nil {
		return nil
	}
	allowed, err := r.cluster.mayTransact(ctx, transacting.transactionalID())
	switch {
	case err != nil:
		return err
	case !allowed && mayMark:
		t.obstacles = append(t.obstacles, missing("Write", "the transactional ids "+transactionalPrefix+"*, for aborted filler"))
	case !allowed:
		t.refuse("the holes in %s need Alter on the cluster (ClusterAction on older brokers), or Write on the transactional ids %s*: grant one, or use --renumber",
			t.Name, transactionalPrefix)
	case !mayMark:
		t.note("each marker in %s takes a transaction of its own, which is slow: Alter on the cluster (ClusterAction on older brokers) avoids that", t.Name)
	}
	return nil
}

// estimate returns a partition's share of the time at rates that a modest cluster reaches: the part
// that adds up over partitions, and the part spent waiting for replies, which they do side by side.
func (p *Partition) estimate(bytesPerSecond int64) (work, waiting float64) {
	const fillerPerSecond, markersPerSecond, transactionsPerSecond, repliesPerSecond = 5e6, 2e4, 100, 500
	work = float64(p.Bytes)/float64(bytesPerSecond) + float64(p.Filler+p.AbortedFiller)/fillerPerSecond
	waiting = float64(p.writes+3*p.holes) / repliesPerSecond
	if p.mayMark {
		return work + float64(p.Markers)/markersPerSecond, waiting
	}
	return work, waiting + float64(p.Markers)/transactionsPerSecond
}

// Estimate returns roughly how long the restore takes from its start.
func (r *Restore) Estimate() time.Duration {
	speed := int64(50 << 20)
	if r.options.RateLimit > 0 {
		speed = min(speed, r.options.RateLimit)
	}
	var total, longest float64
	for _, p := range r.Partitions() {
		if p.loads() {
			work, waiting := p.estimate(speed)
			total, longest = total+work+waiting/partitionsAtOnce, max(longest, work+waiting)
		}
	}
	return time.Duration(min(max(total, longest), 1e9)+1) * time.Second
}

func (r *Restore) paddingNotes() (notes []string) {
	var sum Padding
	for _, p := range r.Partitions() {
		sum.Filler, sum.Markers, sum.AbortedFiller = sum.Filler+p.Filler, sum.Markers+p.Markers, sum.AbortedFiller+p.AbortedFiller
	}
	if sum.Filler > 0 {
		notes = append(notes, fmt.Sprintf("Filler takes %d offsets before the first records, and is deleted. It does not affect lookups by time.", sum.Filler))
	}
	if sum.Markers > 0 {
		notes = append(notes, fmt.Sprintf("Markers take %d offsets. No consumer sees them, but they bear the present time, so a lookup by time "+
			"beyond a partition's first marker returns that marker: early, never late.", sum.Markers))
	}
	if sum.AbortedFiller > 0 {
		notes = append(notes, fmt.Sprintf("Aborted filler takes %d offsets. A read_uncommitted consumer sees it until the log cleaner has run.", sum.AbortedFiller))
	}
	return notes
}
