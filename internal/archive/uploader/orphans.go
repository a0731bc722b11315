package archive

import (
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// mark stands in a segment's name for the store that uploads it, and for the pack with which it ends.
func (a *Archiver) mark(end int64, storedAt time.Time) string {
	return fmt.Sprintf("%08x", crc32.Checksum(fmt.Appendln(nil, a.link.Writer, end, storedAt.UnixMilli()), castagnoli))
}

// held keeps the strays that this store uploaded and still holds. Any other may be the last copy, if its
// manifest was lost. Having uploaded it is not enough, since the store may have been put back from a snapshot.
func (a *Archiver) held(key partitionKey, strays []string) []string {
	if len(strays) == 0 {
		return nil
	}
	view, err := a.store.View()
	if err != nil {
		return nil // The mirror reports a store that has failed.
	}
	defer view.Close()
	h, _ := a.catalog.read(view, key)
	return slices.DeleteFunc(strays, func(name string) bool {
		return !slices.ContainsFunc(h.logs, func(log replica.Log) bool { return a.holdsEnd(view, log, name) && holdsStart(h, log, name) })
	})
}

// holdsStart allows for a truncation, which may have left the start in one log and the end in another.
func holdsStart(h holdings, end replica.Log, name string) bool {
	from, _ := describeSegment(name)
	return slices.ContainsFunc(h.logs, func(log replica.Log) bool {
		return log.Generation == end.Generation && log.LogStart <= max(from, log.ArchivedOffset)
	})
}

func (a *Archiver) holdsEnd(view *logstore.View, log replica.Log, name string) bool {
	from, mark := describeSegment(name)
	for from, total := max(from, log.LogStart), int64(0); total < a.segmentBytes; {
		end, size, storedAt, err := view.SizeFromOffset(log, from, 1)
		if err != nil || size == 0 {
			break
		} else if a.mark(end, storedAt) == mark {
			return true
		}
		from, total = end, total+size
	}
	return false
}
