package restore

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/logstore/disk"
)

const journalFormat = 1

// history is what has been restored into one incarnation of a topic.
type history struct {
	Format    int    `json:"format"`
	ClusterID string `json:"cluster_id"`
	Topic     string `json:"topic"`
	TopicID   string `json:"topic_id"` // Empty from just before the topic is created until just after.
	Runs      int32  `json:"runs"`
	Created   bool   `json:"created"` // By a restore, and not by the user.

	// Owed holds the settings to apply once the records are in. An empty value stands for the cluster's default.
	Owed  map[string]string `json:"owed_settings"`
	Given map[string]string `json:"given_settings"` // By --topic-config, in any run.
	Jobs  []*job            `json:"jobs"`
}

// job is one excerpt on its way into one partition.
type job struct {
	Source    checkpoint.Identity `json:"source"`
	RangeText string              `json:"range"`
	From      int64               `json:"from"`
	To        int64               `json:"to"`
	Mode      Mode                `json:"mode"`
	Records   int64               `json:"records"`
	Digest    uint32              `json:"digest"`
	Start     int64               `json:"start"` // In the target. No record of the job lies before it.
	End       int64               `json:"end"`   // In the target, once Done.

	// A batch's sequence number plus its epoch's entry is the number of records, filler included, sent before it.
	ProducerID int64   `json:"producer_id"`
	Epochs     []int64 `json:"epochs"`

	Spoiled string   `json:"spoiled,omitempty"` // Why the partition can no longer come out right.
	Done    bool     `json:"done"`
	Groups  []string `json:"groups,omitempty"` // Those that have been set, and may since have moved on.
}

func parseHistory(data []byte) (h history, err error) {
	if err := json.Unmarshal(data, &h); h.Format > journalFormat {
		return h, fmt.Errorf("it has format %d, and this build reads up to %d", h.Format, journalFormat)
	} else if err != nil || h.Format < 1 || h.Runs < 0 || slices.ContainsFunc(h.Jobs, malformed) {
		return h, errors.New("it is damaged")
	}
	return h, nil
}

func malformed(j *job) bool {
	return j == nil || j.From < 0 || j.To < j.From || j.Records < 0 || j.Records > j.To-j.From || j.Start < 0 || j.ProducerID < 0 ||
		len(j.Epochs) == 0 || len(j.Epochs) > math.MaxInt16 || j.Epochs[0] != 0 || !slices.IsSorted(j.Epochs) ||
		!slices.Contains([]Mode{Original, Renumber, Append, GroupsOnly}, j.Mode)
}

// journal keeps a history in a file.
type journal struct {
	history
	path string
	read []byte // The file when the plan was made.
	mu   sync.Mutex
}

// DefaultJournalDir returns where journals go unless the user says otherwise, or "" without a home directory.
func DefaultJournalDir() string {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		home, err := os.UserHomeDir()
		if err != nil {
			return ""
		}
		state = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(state, "replicate", "restore")
}

// CheckJournalDir keeps journals out of the store, to which restore never writes.
func CheckJournalDir(dir, storeDir string) error {
	if dir == "" {
		return errors.New("there is no home directory for the journal: name a lasting directory with --journal")
	}
	return excerpt.CheckOutside("--journal", dir, storeDir)
}

// checkWritable tries a file in the directory, or else where it would be made, and leaves nothing behind.
func checkWritable(dir string) error {
	for path := dir; ; path = filepath.Dir(path) {
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path) {
			continue
		}
		probe, err := os.CreateTemp(path, ".replicate-")
		if err != nil {
			return noJournal(dir, err)
		}
		return errors.Join(probe.Close(), os.Remove(probe.Name()))
	}
}

func noJournal(dir string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	// Not wrapped: on a full disk the advice would be to prune the store.
	return fmt.Errorf("cannot keep a journal in %s: %s; name another directory with --journal", dir, err.Error())
}

func openJournal(dir, clusterID, topic string) (j *journal, err error) {
	// The hash keeps a broker's text out of the path, and parts names that differ only in case.
	hash := sha256.Sum256([]byte(clusterID + "\x00" + topic))
	j = &journal{path: filepath.Join(dir, fmt.Sprintf("%.100s-%x.json", topic, hash[:8]))}
	if j.read, err = readIfPresent(j.path); err == nil && j.read != nil {
		j.history, err = parseHistory(j.read)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the journal %s: %w\nTo start again, remove it and restore into a new topic with --rename", j.path, err)
	}
	j.Format, j.ClusterID, j.Topic = journalFormat, clusterID, topic
	return j, nil
}

func readIfPresent(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// forget drops what was said about an earlier topic of the same name.
func (j *journal) forget() { j.TopicID, j.Created, j.Owed, j.Given, j.Jobs = "", false, nil, nil, nil }

// lock keeps other restores away from the topic, and makes sure that none has come since the plan.
func (j *journal) lock() (io.Closer, error) {
	dir := filepath.Dir(j.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, noJournal(dir, err)
	}
	lock, err := disk.Local().FS.Lock(j.path + ".lock")
	if errors.As(err, new(*fs.PathError)) {
		return nil, noJournal(dir, err)
	} else if err != nil {
		return nil, fmt.Errorf("another restore into %s is running: wait for it to end (%w)", j.Topic, err)
	}
	if now, err := readIfPresent(j.path); err != nil || !bytes.Equal(now, j.read) {
		_ = lock.Close()
		return nil, fmt.Errorf("another restore wrote to %s while this one made its plan: run it again", j.Topic)
	}
	return lock, nil
}

// update changes the history, and returns once that is durable.
func (j *journal) update(change func()) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	change()
	data, err := json.Marshal(j.history)
	if err == nil {
		err = disk.ReplaceFile(disk.Local().FS, j.path, bytes.NewReader(append(data, '\n')))
	}
	if err != nil {
		// Not wrapped: on a full disk the advice would be to prune the store.
		return fmt.Errorf("cannot write the journal: %s; mend that and run the same command again", err.Error())
	}
	return nil
}
