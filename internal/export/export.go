// Package export writes logs as the files that a Kafka broker keeps them in.
package export

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore/disk"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/progress"
	"replicate.example/replicate/internal/ui/units"
)

// Options say what to export, and where to.
type Options struct {
	LogDir    string
	TopicID   checkpoint.TopicID // Of the topic that will own the files.
	Range     selection.Range
	Renames   excerpt.Renames
	AllowGaps bool

	segmentBytes int64 // 0 for a broker's default.
}

// ParseTopicID reads an id as Kafka's tools print it.
func ParseTopicID(text string) (id checkpoint.TopicID, err error) {
	// Some tools print the standard alphabet, with padding.
	raw, err := base64.RawURLEncoding.Strict().DecodeString(strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(strings.TrimSpace(text)))
	if copy(id[:], raw); err != nil || len(raw) != len(id) || id.IsZero() {
		return id, fmt.Errorf("--topic-id %q is not a topic id: give the 22 characters that kafka-topics.sh --describe shows as TopicId", text)
	}
	return id, nil
}

// Partition is one exported log.
type Partition struct {
	excerpt.Excerpt
	excerpt.Unsettled
	Dir      string
	LogEnd   int64 // Past To by one abort marker for each unfinished transaction.
	Bytes    int64
	Segments int

	staging string
}

// Export is one topic on its way into a log directory.
type Export struct {
	Partitions []*Partition
	Notes      []string // Complete once Write has returned.
	Saved      replica.Topic

	view           logread.Reader
	options        Options
	bytes, offsets atomic.Int64
}

// Prepare checks that the logs can be exported. It writes nothing.
func Prepare(view logread.Reader, logs []replica.Log, options Options) (*Export, error) {
	if topics := excerpt.ByTopic(logs); len(topics) > 1 {
		return nil, fmt.Errorf("%d topics are selected, and --topic-id belongs to one: export each with its own -t", len(topics))
	}
	if err := options.Renames.Check(logs); err != nil {
		return nil, err
	}
	saved, err := view.Topic(logs[len(logs)-1].Identity)
	if err != nil {
		return nil, err
	}
	x := &Export{Saved: saved, view: view, options: options}
	var excerpts []excerpt.Excerpt
	for _, log := range logs {
		e, err := excerpt.Of(view, log, options.Range)
		if err != nil {
			return nil, err
		}
		gaps, err := e.Gaps(view, options.AllowGaps)
		if err != nil {
			return nil, err
		}
		p := &Partition{Excerpt: e, Dir: filepath.Join(options.LogDir, fmt.Sprintf("%s-%d", options.Renames.Of(log.Topic), log.Partition))}
		if err := checkAbsent(p.Dir); err != nil {
			return nil, err
		}
		x.Partitions, x.Notes = append(x.Partitions, p), append(x.Notes, gaps...)
		excerpts = append(excerpts, e)
	}
	// An empty selection is not refused: each broker exports its own partitions, under the same range.
	x.Notes = append(x.Notes, excerpt.Shortfalls(saved, excerpts, options.Range)...)
	return x, nil
}

// Settings returns what the new topic needs to be like the old one, or nil if that was never saved.
func (x *Export) Settings() map[string]string {
	if x.Saved.CleanupPolicy == "" {
		return nil
	}
	own := excerpt.Overrides(x.Saved)
	own["cleanup.policy"] = excerpt.CleanupPolicy(x.Saved)
	return own
}

// NextSteps says what the files alone do not bring back.
func (x *Export) NextSteps() []string {
	steps := []string{"Before the brokers start: every replica needs these files, owned by the broker's user, " +
		"and the topic needs a retention.ms that covers their age."}
	settings := x.Settings()
	if settings == nil {
		return append(steps, fmt.Sprintf("The settings of %s were never saved: give the new topic its own.", x.Saved.Name))
	}
	return append(steps, fmt.Sprintf("%s had %s and replication factor %d. Once the brokers are up, this applies its settings:",
		x.Saved.Name, units.Count(int(x.Saved.Partitions), "partition"), x.Saved.ReplicationFactor),
		excerpt.AlterCommand(x.options.Renames.Of(x.Saved.Name), settings))
}

func checkAbsent(dir string) error {
	_, err := os.Lstat(dir)
	if err == nil {
		return fmt.Errorf("%s exists, and export never overwrites: stop the broker and move it out of the log directory, or choose another --log-dir", dir)
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Progress may be called while Write runs.
func (x *Export) Progress() progress.Sample {
	s := progress.Sample{Bytes: x.bytes.Load(), Done: x.offsets.Load(), Partitions: len(x.Partitions)}
	for _, p := range x.Partitions {
		s.Left += p.To - p.From
	}
	s.Left -= s.Done
	return s
}

// Write writes the partitions. None gets its name until all are complete and durable, so a broker
// cannot take a part of one for the whole.
func (x *Export) Write(ctx context.Context) error {
	if err := os.MkdirAll(x.options.LogDir, 0o700); err != nil {
		return err
	}
	const writers = 4
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for _, p := range x.Partitions {
		// A broker will not start beside a directory whose name it cannot parse. It deletes one named like this.
		var unique [16]byte
		rand.Read(unique[:])
		p.staging = filepath.Join(x.options.LogDir, fmt.Sprintf("replicate-export-%d.%x-delete", p.Log.Partition, unique))
		defer os.RemoveAll(p.staging)
		group.Go(func() error { return x.stage(ctx, p) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, p := range x.Partitions {
		if err := checkAbsent(p.Dir); err != nil {
			return err
		}
		if err := os.Rename(p.staging, p.Dir); err != nil {
			return err
		}
		x.Notes = append(x.Notes, p.Notes(p.Log)...)
	}
	return disk.SyncDir(disk.Local().FS, x.options.LogDir)
}

// stage writes no index. A broker rebuilds them all when it finds none, but trusts any that it finds.
func (x *Export) stage(ctx context.Context, p *Partition) error {
	if err := os.Mkdir(p.staging, 0o700); err != nil {
		return err
	}
	if err := x.writeSegments(ctx, p); err != nil {
		return err
	}
	files := disk.Local().FS
	for name, text := range map[string]string{
		"partition.metadata":      fmt.Sprintf("version: 0\ntopic_id: %s", x.options.TopicID),
		"leader-epoch-checkpoint": fmt.Sprintf("0\n1\n0 %d\n", p.From),
	} {
		if err := disk.WriteFile(files, filepath.Join(p.staging, name), strings.NewReader(text)); err != nil {
			return err
		}
	}
	return disk.SyncDir(files, p.staging)
}
