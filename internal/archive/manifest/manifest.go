package archive

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/epochcache"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
)

// The types here are the archive's format. docs/archive-format.md describes it.

const format = 1

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// manifest is all that is known of a partition, but for the segments that earlier manifests added.
type manifest struct {
	ID        string    `json:"id"`
	Number    int64     `json:"number"`
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	WrittenAt time.Time `json:"written_at"`
	Fence     bool      `json:"fence,omitempty"` // Its writer's first. It is never deleted, so the writer before can never take its number.
	Encrypted bool      `json:"encrypted,omitempty"`

	Logs     []*archivedLog `json:"logs"`
	Events   []event        `json:"events,omitempty"`
	Branches int            `json:"branches"` // How many were ever made.

	Segments []segment `json:"segments,omitempty"`
	Obsolete []string  `json:"obsolete,omitempty"` // Names of objects that may be deleted from now on.
}

// archivedLog is a generation, or a tail that was set aside from one.
type archivedLog struct {
	Generation int32              `json:"generation"`
	SetAside   string             `json:"set_aside,omitempty"`
	TopicID    checkpoint.TopicID `json:"topic_id"`
	ClusterID  string             `json:"cluster_id"`

	State    checkpoint.State `json:"state"`
	Start    int64            `json:"log_start_offset"`
	BatchEnd int64            `json:"batch_end_offset"`
	End      int64            `json:"log_end_offset"`
	Partial  bool             `json:"partial,omitempty"` // Its writer had more of it.

	// Its batches are in the spans, whose segments are listed in these manifests. New ones go to the branch.
	Spans         []span  `json:"spans,omitempty"`
	Branch        int     `json:"branch"`
	FirstManifest int64   `json:"first_manifest"`
	LastManifest  int64   `json:"last_manifest"`
	Highest       highest `json:"highest"`

	LastEpoch int32              `json:"leader_epoch"`
	Epochs    []epoch            `json:"epochs,omitempty"`
	Open      []transaction      `json:"open_transactions,omitempty"`
	Undecided []transaction      `json:"undecided_transactions,omitempty"`
	Gaps      []gap              `json:"gaps,omitempty"`
	Landmarks landmark.Landmarks `json:"landmarks,omitempty"`

	Settings     topicSettings `json:"topic_settings"`
	Groups       []groupOffset `json:"groups,omitempty"`
	PassedGroups []groupOffset `json:"passed_group_offsets,omitempty"` // Those that came and went since the manifest before.
	Source       source        `json:"source"`
}

// highest is the end and the timestamp that a log's segments have ever reached. They never fall, so the
// manifest in which a range begins is found by bisection.
type highest struct {
	Offset    int64 `json:"offset"`
	Timestamp int64 `json:"timestamp"`
}

// span is a stretch of one branch. A branch is a run of segments whose offsets only rise, so a
// truncation hands spans to the tail and starts a new branch, and no object is touched.
type span struct {
	Branch int   `json:"branch"`
	Start  int64 `json:"start_offset"`
	End    int64 `json:"end_offset"`
	Bytes  int64 `json:"bytes"`
}

// segment is an object of batches. Its offsets follow on from the branch's segment before.
type segment struct {
	Name string `json:"name"`
	span
	Size         int64     `json:"size"`
	CRC          uint32    `json:"crc32c"`
	MaxTimestamp int64     `json:"max_timestamp"`
	StoredAt     time.Time `json:"stored_at"`
}

func (s span) overlaps(other span) bool {
	return s.Branch == other.Branch && s.Start < other.End && other.Start < s.End
}

type epoch struct {
	Epoch       int32 `json:"epoch"`
	StartOffset int64 `json:"start_offset"`
}

type transaction struct {
	ProducerID  int64 `json:"producer_id"`
	FirstOffset int64 `json:"first_offset"`
	EndOffset   int64 `json:"end_offset,omitempty"`
}

type gap struct {
	StartOffset int64          `json:"start_offset"`
	EndOffset   int64          `json:"end_offset"`
	Reason      replica.Reason `json:"reason"`
}

type groupOffset struct {
	Group    string    `json:"group"`
	Offset   int64     `json:"offset"`
	Metadata string    `json:"metadata,omitempty"`
	At       time.Time `json:"at"`
}

type topicSettings struct {
	Partitions        int32             `json:"partitions"`
	ReplicationFactor int16             `json:"replication_factor"`
	CleanupPolicy     string            `json:"cleanup_policy"`
	DeleteRetentionMs int64             `json:"delete_retention_ms"`
	Config            map[string]string `json:"config"`
}

// source changes all the time, so it is never itself the reason for a manifest.
type source struct {
	LogStart      int64     `json:"log_start_offset"`
	HighWatermark int64     `json:"high_watermark"`
	ContactedAt   time.Time `json:"contacted_at,omitzero"`
	CaughtUpAt    time.Time `json:"caught_up_at,omitzero"`
}

type event struct {
	replica.Event
	Sequence int64 `json:"sequence"`      // Orders the events of one millisecond.
	Cut      bool  `json:"cut,omitempty"` // This truncation took batches that were already in the archive.
}

// envelope puts a checksum on the manifest's very bytes.
type envelope struct {
	Format   int             `json:"format"`
	CRC      uint32          `json:"crc32c"`
	Manifest json.RawMessage `json:"manifest"`
}

func toJSON[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

func (m *manifest) encode() []byte {
	body := toJSON(m)
	return append(toJSON(envelope{format, crc32.Checksum(body, castagnoli), body}), '\n')
}

var errNewer = errors.New("upgrade replicate")

func checkFormat(found int) error {
	if found > format {
		return fmt.Errorf("it has format %d, and this build reads up to %d: %w", found, format, errNewer)
	} else if found < 1 {
		return errors.New("it has no format number")
	}
	return nil
}

func decodeManifest(data []byte, key partitionKey, number int64) (*manifest, error) {
	var e envelope
	if err := json.Unmarshal(data, &e); err != nil {
		return nil, err
	}
	if err := checkFormat(e.Format); err != nil {
		return nil, err
	}
	if crc32.Checksum(e.Manifest, castagnoli) != e.CRC {
		return nil, errors.New("it does not match its checksum")
	}
	m := new(manifest)
	if err := json.Unmarshal(e.Manifest, m); err != nil {
		return nil, err
	}
	if m.key() != key || m.Number != number {
		return nil, fmt.Errorf("it says that it is manifest %d of %q", m.Number, m.key().String())
	}
	return m, m.validate()
}

// validate refuses what would lead a reader out of the archive, or put a store out of order.
func (m *manifest) validate() error {
	for _, s := range m.Segments {
		if n, isSegment, ok := parseName(s.Name); !ok || !isSegment || n != m.Number {
			return fmt.Errorf("%q is not the name of one of its segments", s.Name)
		}
		if s.Start < 0 || s.Start >= s.End || s.Size <= 0 || s.Size > maxObject || s.Bytes <= 0 || s.Bytes > s.Size {
			return fmt.Errorf("the offsets or the size of %s are impossible", s.Name)
		}
	}
	for _, name := range m.Obsolete {
		if n, isSegment, ok := parseName(name); !ok || n > m.Number || n == m.Number && !isSegment {
			return fmt.Errorf("%q is not the name of an object that it may give up", name)
		}
	}
	for _, e := range m.Events {
		if e.ID == "" || e.Topic != m.Topic || e.Partition != m.Partition || e.StartOffset < 0 || e.EndOffset < e.StartOffset {
			return errors.New("an event is malformed")
		}
	}
	for _, l := range m.Logs {
		if l == nil || !l.valid(m.Number) {
			return errors.New("a log is malformed")
		}
	}
	for _, l := range m.Logs {
		if m.log(l.Generation, l.SetAside) != l || l.State != checkpoint.Superseded && l != m.current() {
			return errors.New("a log is listed twice")
		}
	}
	return nil
}

func (l *archivedLog) valid(number int64) bool {
	_, err := epochcache.New(convert(l.Epochs, epoch.entry)...)
	next := l.Start
	for _, s := range l.Spans {
		if s.Start < next || s.End <= s.Start || s.Bytes < 0 {
			return false
		}
		next = s.End
	}
	return err == nil && l.Generation >= 1 && l.Start >= 0 && next == l.BatchEnd && l.BatchEnd <= l.End &&
		l.FirstManifest >= 1 && l.LastManifest <= number &&
		slices.Contains([]checkpoint.State{checkpoint.Stopped, checkpoint.Deleted, checkpoint.Superseded}, l.State) &&
		!slices.ContainsFunc(l.Gaps, func(g gap) bool { return g.StartOffset < 0 }) &&
		!slices.ContainsFunc(slices.Concat(l.Open, l.Undecided), func(t transaction) bool { return min(t.ProducerID, t.FirstOffset) < 0 })
}

func (m *manifest) key() partitionKey { return partitionKey{m.Topic, m.Partition} }

// id and number also answer for a partition that has no manifest.
func (m *manifest) id() string    { return cmp.Or(m, &manifest{}).ID }
func (m *manifest) number() int64 { return cmp.Or(m, &manifest{}).Number }

func (m *manifest) log(generation int32, setAside string) *archivedLog {
	for _, l := range m.Logs {
		if l.Generation == generation && l.SetAside == setAside {
			return l
		}
	}
	return nil
}

// current returns the log that can still grow, or nil.
func (m *manifest) current() *archivedLog {
	for _, l := range m.Logs {
		if l.SetAside == "" && l.State != checkpoint.Superseded {
			return l
		}
	}
	return nil
}

func (m *manifest) bytes() (total int64) {
	for _, l := range m.Logs {
		total += l.bytes()
	}
	return total
}

func (l *archivedLog) bytes() (total int64) {
	for _, s := range l.Spans {
		total += s.Bytes
	}
	return total
}

func (l *archivedLog) uses(s segment) bool { return slices.ContainsFunc(l.Spans, s.overlaps) }
