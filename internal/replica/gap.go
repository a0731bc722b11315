package replica

// Gap is a range of a log in which records are, or may be, missing because the backup lost them or never got them.
// A gap goes when that part of the log is truncated or pruned, while the event that reported the gap stays.
type Gap struct {
	StartOffset, EndOffset int64 // The end is excluded.
	Reason                 Reason
}

// Contains reports whether an offset lies in the gap.
func (g Gap) Contains(offset int64) bool {
	return g.StartOffset <= offset && offset < g.EndOffset
}

// PrunedBy reports whether the gap goes when its log's start is raised to an offset. A gap that spans the new
// log start stays whole.
func (g Gap) PrunedBy(logStart int64) bool {
	return g.EndOffset <= logStart
}
