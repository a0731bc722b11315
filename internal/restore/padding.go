package restore

import (
	"context"
	"slices"
)

const (
	// MaxMarkers is the most offsets of a partition that markers stand in for.
	MaxMarkers = 10_000_000

	// MaxFiller is the most filler that a partition gets. That much takes hours, where an export takes no time.
	MaxFiller = 100_000_000_000

	// TransactionalIDPrefix begins the transactional ids of a restore. The partition's name follows.
	TransactionalIDPrefix = "replicate-restore-"

	// maxLeadingHole is the widest hole before a partition's first record that is kept as a hole. Past
	// that, the target's log starts at the first record, because filler is much faster than markers.
	maxLeadingHole = 100_000

	// wideHoleOffsets is the size from which a hole is filled sooner by a transaction than by markers.
	wideHoleOffsets = 1000
)

// Padding counts a partition's offsets that hold no record, by what takes them in the target.
//
// The offsets before the log start are taken by filler, which is then deleted. A hole after the start
// can be taken in three ways:
//
//   - By abort markers that are written directly, with WriteTxnMarkers. This is the usual way, and needs a
//     permission on the cluster.
//   - By one empty transaction for each offset, for which the coordinator writes the marker. This is far
//     slower, and is for a principal that lacks that permission.
//   - By filler inside an aborted transaction, whose marker takes the hole's last offset. This is fast, but
//     read_uncommitted consumers see the filler. So it must be asked for, and is only for compacted topics,
//     where the log cleaner removes it.
type Padding struct {
	Filler        int64 // The offsets before the log start.
	Markers       int64
	AbortedFiller int64

	holes     holeCount // All holes after the log start.
	wideHoles holeCount // Those of at least wideHoleOffsets.

	mayWriteMarkers  bool // The principal may write markers directly.
	useAbortedFiller bool
}

// holeCount sums up some holes.
type holeCount struct {
	count   int64
	offsets int64
}

func (h *holeCount) add(offsets int64) {
	h.count++
	h.offsets += offsets
}

// abortedFiller returns how much filler the holes take, given that each ends in a marker.
func (h *holeCount) abortedFiller() int64 {
	return h.offsets - h.count
}

// countHole notes that a range of offsets, which may be empty, holds no record. The scan calls it before
// each span and at the end. The first call, before any record is counted, also fixes the target's log start.
func (p *Partition) countHole(from, to int64) {
	if p.job.Mode != Original {
		return
	}

	beforeFirstRecord := p.Records == 0
	if beforeFirstRecord {
		if to-from > maxLeadingHole {
			from = to
		}
		p.job.Start = from
		p.Filler = from
	}

	offsets := to - from
	if offsets > 0 {
		p.holes.add(offsets)
	}
	if offsets >= wideHoleOffsets {
		p.wideHoles.add(offsets)
	}
}

func (p *Partition) hasHoles() bool {
	return p.holes.count > 0
}

// usesTransactions reports whether any hole is filled through the transaction coordinator.
func (p *Partition) usesTransactions() bool {
	forMarkers := p.hasHoles() && !p.mayWriteMarkers
	forFiller := p.useAbortedFiller && p.wideHoles.count > 0
	return forMarkers || forFiller
}

func (p *Partition) transactionalID() string {
	return TransactionalIDPrefix + p.String()
}

// planPadding chooses what takes the holes of a topic's partitions, and checks the limits and the permissions.
func (r *Restore) planPadding(ctx context.Context, t *Topic) error {
	mayWriteMarkers := true
	if slices.ContainsFunc(t.Partitions, func(p *Partition) bool { return p.needsLoading() && p.hasHoles() }) {
		var err error
		mayWriteMarkers, err = r.cluster.mayWriteMarkers(ctx, t.Name)
		if err != nil {
			return err
		}
	}

	// A resumed topic may be due to get the cluster's default policy, which is not known here.
	policyIsUnknown := t.settings.final[cleanupPolicy] == ""
	compacted := t.settings.compacted() || (policyIsUnknown && t.saved.Compacted())

	var transactionalID string // Of any one partition that uses transactions.
	for _, p := range t.Partitions {
		if !p.needsLoading() {
			continue
		}

		p.mayWriteMarkers = mayWriteMarkers
		p.useAbortedFiller = r.options.AbortedFiller && compacted
		p.divideHoles()
		if err := p.checkPaddingLimits(); err != nil {
			t.refuse(err)
		}
		if p.usesTransactions() {
			transactionalID = p.transactionalID()
		}
	}
	if r.options.AbortedFiller && !compacted {
		t.remark(NoAbortedFiller{Topic: t.Name})
	}

	if transactionalID == "" {
		return nil
	}
	mayTransact, err := r.cluster.mayTransact(ctx, transactionalID)
	switch {
	case err != nil:
		return err
	case !mayTransact && mayWriteMarkers:
		resource := "the transactional ids " + TransactionalIDPrefix + "*, which aborted filler needs"
		t.refuse(&PermissionError{Operation: "Write", Resource: resource})
	case !mayTransact:
		t.refuse(&CannotPadError{Topic: t.Name})
	case !mayWriteMarkers:
		t.remark(SlowMarkers{Topic: t.Name})
	}
	return nil
}

// divideHoles shares out the offsets of the holes between aborted filler and markers.
func (p *Padding) divideHoles() {
	switch {
	case p.useAbortedFiller && p.mayWriteMarkers:
		p.AbortedFiller = p.wideHoles.abortedFiller()
	case p.useAbortedFiller:
		// Every hole takes a transaction anyway, so even a narrow one is filled.
		p.AbortedFiller = p.holes.abortedFiller()
	}
	p.Markers = p.holes.offsets - p.AbortedFiller
}

func (p *Partition) checkPaddingLimits() error {
	filler := p.Filler + p.AbortedFiller
	switch {
	case filler > MaxFiller:
		return &TooMuchFillerError{Partition: p.target(), Filler: filler}
	case p.holes.offsets > MaxMarkers && !p.useAbortedFiller:
		return &TooManyMarkersError{Partition: p.target(), Markers: p.holes.offsets}
	}
	return nil
}
