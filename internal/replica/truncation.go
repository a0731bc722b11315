package replica

import "replicate.example/replicate/epochcache"

// Cut is the place at which a truncation divides a log into the part that is kept and a set-aside tail.
//
// The store chooses the place: the end of the last batch that it keeps. The truncation event carries that
// offset as its start, and the archive repeats the cut there. Both divide what the log has besides its batches
// by the methods of this type, so that a log pulled from the archive equals the log that was uploaded.
type Cut struct {
	Offset int64 // The first offset that is not kept.
}

// Epochs divides a leader epoch cache. The epoch that spans the cut is in both parts.
func (c Cut) Epochs(all epochcache.Cache) (kept, setAside epochcache.Cache) {
	return all.TruncateFromEnd(c.Offset), all.TruncateFromStart(c.Offset)
}

// SetsAsideGap reports whether a gap reaches past the cut. The set-aside tail gets such a gap whole.
func (c Cut) SetsAsideGap(gap Gap) bool {
	return gap.EndOffset > c.Offset
}

// KeptOfGap returns the part of a gap that lies before the cut, or false if no part does. The rest is no longer
// a gap of the log, because the mirror fetches those offsets again.
func (c Cut) KeptOfGap(gap Gap) (Gap, bool) {
	gap.EndOffset = min(gap.EndOffset, c.Offset)
	return gap, gap.StartOffset < c.Offset
}

// Gaps divides a log's gaps by SetsAsideGap and KeptOfGap.
func (c Cut) Gaps(all []Gap) (kept, setAside []Gap) {
	for _, gap := range all {
		if part, ok := c.KeptOfGap(gap); ok {
			kept = append(kept, part)
		}
		if c.SetsAsideGap(gap) {
			setAside = append(setAside, gap)
		}
	}
	return kept, setAside
}

// FirstSetAsideEnd returns the lowest end offset of a transaction that goes to the set-aside tail. A transaction
// goes where its marker goes, and one that ends exactly at the cut has its marker before the cut.
func (c Cut) FirstSetAsideEnd() int64 {
	return c.Offset + 1
}

// Transactions divides a log's ended transactions by FirstSetAsideEnd.
func (c Cut) Transactions(ended []Transaction) (kept, setAside []Transaction) {
	for _, transaction := range ended {
		if transaction.EndOffset >= c.FirstSetAsideEnd() {
			setAside = append(setAside, transaction)
		} else {
			kept = append(kept, transaction)
		}
	}
	return kept, setAside
}

// Reopens reports whether a transaction is open again in the kept log, because the cut falls between the
// transaction's first batch and its end.
func (c Cut) Reopens(ended Transaction) bool {
	return ended.FirstOffset < c.Offset && ended.EndOffset >= c.FirstSetAsideEnd()
}
