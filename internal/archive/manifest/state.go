package archive

import (
	"encoding/json"
	"fmt"

	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
)

// note is a store's own record of a partition in the archive. The store descends from the archive
// while the archive's last manifest is the note's head, or its pending one.
type note struct {
	Head    *manifest `json:"head"`
	Pending *manifest `json:"pending,omitempty"` // Its segments are uploaded, and it may or may not have been created.
	Wrote   bool      `json:"wrote"`             // The head is this store's own work.
	Since   int64     `json:"since"`             // The store's events up to this number were before it took the head on.
}

func readNote(view *logstore.View, key partitionKey, archive string) (n note, err error) {
	data, err := view.UploadState(key.topic, key.partition, archive)
	if err == nil && data != nil {
		if err = json.Unmarshal(data, &n); err != nil {
			err = fmt.Errorf("the store's note of %s in the archive is damaged: %w", key, err)
		}
	}
	return n, err
}

func (n note) save(s *logstore.Store, key partitionKey, cuts int64, reached []landmark.Reach) error {
	return s.SaveUploadState(key.topic, key.partition, toJSON(n), cuts, reached)
}

// reach says how far a manifest has a store's logs. It holds only for logs that descend from it.
func (m *manifest) reach(logs []replica.Log) (reached []landmark.Reach) {
	for _, log := range logs {
		if l := m.log(log.Generation, log.SetAside); l != nil {
			reached = append(reached, landmark.Reach{Log: int64(log.ID), End: min(l.End, log.LogEnd), Landmarks: l.Landmarks})
		}
	}
	return reached
}

// next returns a copy of the head, to be made into the manifest that follows it.
func (n note) next(key partitionKey) *manifest {
	m := &manifest{Topic: key.topic, Partition: key.partition}
	if n.Head != nil {
		_ = json.Unmarshal(toJSON(n.Head), m)
	}
	m.ID, m.Number, m.Fence, m.Segments = newID(), m.Number+1, !n.Wrote, nil
	for _, l := range m.Logs {
		l.PassedGroups = nil
	}
	return m
}

// substance is the part of a manifest whose change calls for another.
func (m *manifest) substance() string {
	var logs []archivedLog
	for _, l := range m.Logs {
		logs = append(logs, *l)
		logs[len(logs)-1].Source = source{}
	}
	return string(toJSON(logs)) + string(toJSON(m.Events))
}
