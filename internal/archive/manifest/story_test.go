package manifest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/kafka/meta"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/batchtest"
)

var orders0 = meta.TopicPartition{Topic: "orders", Partition: 0}

// segmentOffsets is how many offsets make a full segment in a story.
const segmentOffsets = 10

// story plays a store and an uploader for the pure core. Its store is a list of logs with one batch for each offset,
// and its archive is a list of manifests. A test tells what happens to the store, and what each manifest must say.
type story struct {
	*testing.T
	local Local
	state UploadState
	chain []*Manifest
}

// newStory begins with an empty first generation, and no archive.
func newStory(t *testing.T) *story {
	s := &story{T: t}
	s.beginGeneration(1)
	return s
}

func (s *story) beginGeneration(generation int32) {
	s.local.Logs = append(s.local.Logs, replica.Log{
		ID:       replica.LogID(len(s.local.Logs) + 1),
		Identity: checkpoint.Identity{Topic: orders0.Topic, Generation: generation},
	})
}

func (s *story) current() *replica.Log {
	return &s.local.Logs[slices.IndexFunc(s.local.Logs, replica.Log.Current)]
}

func (s *story) record(id string, kind replica.EventKind, start, end int64) {
	s.local.LastEvent++
	s.local.Events = append(s.local.Events, Event{Sequence: s.local.LastEvent, Event: replica.Event{
		ID:          id,
		Kind:        kind,
		Topic:       orders0.Topic,
		Generation:  s.current().Generation,
		StartOffset: start,
		EndOffset:   end,
	}})
}

func (s *story) fetchUntil(end int64) *story {
	log := s.current()
	log.BatchEnd = end
	log.LogEnd = end
	log.Bytes = end - log.LogStart
	return s
}

func (s *story) pruneBefore(offset int64) *story {
	log := s.current()
	log.LogStart = offset
	log.Bytes = log.BatchEnd - offset
	return s
}

// truncate cuts the current log as a store does. What the store holds beyond the cut becomes a tail.
func (s *story) truncate(offset int64, eventID string) *story {
	tail := *s.current()
	s.record(eventID, replica.EventTruncation, offset, tail.LogEnd)
	s.current().LogStart = min(tail.LogStart, offset)
	s.fetchUntil(offset)

	tail.ID = replica.LogID(len(s.local.Logs) + 1)
	tail.SetAside = eventID
	tail.Status.State = checkpoint.Superseded
	tail.LogStart = max(tail.LogStart, offset)
	tail.Bytes = tail.BatchEnd - tail.LogStart
	if tail.Bytes > 0 {
		s.local.Logs = append(s.local.Logs, tail)
	}
	return s
}

func (s *story) recreateTopic() *story {
	old := s.current()
	old.Status.State = checkpoint.Superseded
	s.beginGeneration(old.Generation + 1)
	s.record("recreated", replica.EventGeneration, 0, 0)
	return s
}

func (s *story) stamp() Stamp {
	return Stamp{ID: fmt.Sprint("manifest-", len(s.chain)+1), At: time.UnixMilli(0).UTC()}
}

func batchAt(offset int64) batch.Batch {
	return batchtest.Data(0, offset, offset, "v").Bytes()
}

// sizeOf returns the bytes of the batches between two offsets.
func sizeOf(from, to int64) int64 {
	var size int64
	for offset := from; offset < to; offset++ {
		size += int64(len(batchAt(offset)))
	}
	return size
}

// decide takes a draft through its steps, as the uploader does.
func (s *story) decide() Decision {
	draft := NewDraft(orders0, s.state, s.local, Writer{ID: "writer"}, s.stamp())

	sizes := map[string]TailSize{}
	for _, division := range draft.Divisions() {
		bytes := sizeOf(division.SetAside.Start, division.SetAside.End)
		sizes[division.Event.ID] = TailSize{Bytes: bytes, FirstManifest: division.FirstManifest}
	}
	draft.TakeEvents(sizes)

	var facts []LogFacts
	for _, position := range draft.Positions() {
		from := position.UploadFrom()
		end := max(from, min(from+segmentOffsets, position.Log.BatchEnd))
		facts = append(facts, LogFacts{Position: position, Next: Batches{End: end, Bytes: sizeOf(from, end)}})
	}
	if upload := draft.TakeLogs(facts); upload != nil {
		for offset := max(upload.Segment.Start, upload.Log.LogStart); offset < upload.Segment.End; offset++ {
			upload.AddBatch(replica.Batch{Data: batchAt(offset)})
			upload.AddBytes(batchAt(offset))
		}
	}
	return draft.Finish()
}

// publish adds a manifest to the chain, by way of its bytes, so that every manifest of a story is a valid one.
func (s *story) publish(next *Manifest) *Manifest {
	s.Helper()
	head, err := Decode(next.Encode(NewestFormat), orders0, int64(len(s.chain)+1))
	if err != nil {
		s.Fatalf("manifest %d cannot be read: %v", next.Number, err)
	}
	for _, log := range head.Logs {
		for _, span := range log.Spans {
			if want := sizeOf(span.Start, span.End); len(log.Gaps) == 0 && span.Bytes != want {
				s.Errorf("manifest %d counts %d bytes in %+v, want %d", head.Number, span.Bytes, span, want)
			}
		}
	}
	s.chain = append(s.chain, head)

	s.state = UploadState{Head: head.clone(), Wrote: true, Since: s.state.Since}
	s.state.Head.Obsolete = nil // The uploader has deleted those objects.
	return head
}

// uploadAll makes steps until the archive has everything.
func (s *story) uploadAll() *story {
	s.Helper()
	for decision := s.decide(); decision.Changed; decision = s.decide() {
		s.publish(decision.Manifest)
	}
	return s
}

// wantManifest makes one step, and requires its manifest to read as render writes it.
func (s *story) wantManifest(want string) *story {
	s.Helper()
	return s.want(s.decide(), want)
}

func (s *story) wantNoManifest() {
	s.Helper()
	s.want(s.decide(), "no manifest")
}

// wantExpiry expires the segments that end at or before an offset, and requires the manifest.
func (s *story) wantExpiry(before int64, want string) *story {
	s.Helper()
	expiry := NewExpiry(s.state, s.local, s.stamp(), func(segment Segment) bool { return segment.End <= before })
	if expiry == nil {
		return s.want(Decision{}, want)
	}
	for _, listing := range s.chain[s.state.Head.Current().FirstManifest-1:] {
		if !expiry.Take(listing) {
			break
		}
	}
	return s.want(expiry.Finish(), want)
}

func (s *story) want(decision Decision, want string) *story {
	s.Helper()
	got := "no manifest"
	if decision.Changed {
		got = render(s.publish(decision.Manifest))
	}
	if got != want {
		s.Fatalf("after %d manifests:\n got %s\nwant %s", len(s.chain), got, want)
	}
	return s
}

// render writes what a manifest adds, each log with its spans, the events, and what the manifest gives up.
// "b1:0-10" stands for the offsets from 0 up to 10 on branch 1.
func render(m *Manifest) string {
	span := func(s Span) string { return fmt.Sprintf("b%d:%d-%d", s.Branch, s.Start, s.End) }

	var parts []string
	for _, segment := range m.Segments {
		parts = append(parts, "adds "+span(segment.Span))
	}
	for _, log := range m.Logs {
		name := fmt.Sprint("generation ", log.Generation)
		if log.SetAside != "" {
			name = "tail " + log.SetAside
		} else if log == m.Current() {
			name = "log"
		}
		if log.Partial {
			name += " (partial)"
		}
		parts = append(parts, fmt.Sprint(name, " ", convert(log.Spans, span)))
	}
	for _, event := range m.Events {
		text := fmt.Sprintf("%s %d-%d", event.Kind, event.StartOffset, event.EndOffset)
		if event.CutsArchive {
			text += " (cut)"
		}
		parts = append(parts, text)
	}
	for _, name := range m.Obsolete {
		parsed, _ := ParseName(name)
		if parsed.IsSegment {
			parts = append(parts, fmt.Sprint("deletes segment at ", parsed.StartOffset))
		} else {
			parts = append(parts, fmt.Sprint("deletes manifest ", parsed.Number))
		}
	}
	return strings.Join(parts, ", ")
}
