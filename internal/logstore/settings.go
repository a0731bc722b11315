package logstore

import (
	"encoding/json"
	"slices"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore/retention"
	"replicate.example/replicate/internal/replica"
)

// settings is what holds for the whole store.
type settings struct {
	ClusterID      string              `json:"cluster_id"`
	Retention      retention.Policy    `json:"retention"`
	ReportedEvents int64               `json:"reported_events"`
	Archive        replica.ArchiveLink `json:"archive,omitzero"`
}

func (x index) settings() (s settings, err error) {
	err = x.get(settingsKey, func(value []byte) error { return json.Unmarshal(value, &s) })
	return s, err
}

func (s *Store) currentSettings() settings {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settings
}

func (s *Store) changeSettings(edit func(*settings)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(&s.settings)
	var c change
	c.set(settingsKey, encodeJSON(s.settings))
	return s.commit(c)
}

// ClusterID returns the id of the cluster that the store mirrors. It is empty before the first contact.
func (s *Store) ClusterID() string { return s.currentSettings().ClusterID }

// SetClusterID binds the store to a cluster.
func (s *Store) SetClusterID(id string) error {
	return s.changeSettings(func(v *settings) { v.ClusterID = id })
}

// Retention returns the policy in force.
func (s *Store) Retention() retention.Policy { return s.currentSettings().Retention }

// SetRetention keeps a policy in the store. ApplyRetention acts on it.
func (s *Store) SetRetention(r retention.Policy) error {
	return s.changeSettings(func(v *settings) { v.Retention = r })
}

func topicKey(name string, id checkpoint.TopicID) []byte {
	return slices.Concat([]byte{topicKind}, []byte(name), []byte{0}, id[:])
}

// SetTopic saves a topic's description.
func (s *Store) SetTopic(t replica.Topic) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var c change
	c.set(topicKey(t.Name, t.ID), encodeJSON(t))
	return s.stage(c)
}

// Topic returns the description of a log's topic. If none was saved, only the name and id are set.
func (v *View) Topic(log checkpoint.Identity) (replica.Topic, error) {
	t := replica.Topic{Name: log.Topic, ID: log.TopicID}
	err := v.index.get(topicKey(t.Name, t.ID), func(value []byte) error { return json.Unmarshal(value, &t) })
	return t, err
}

// ClusterID returns the id of the cluster that the store mirrors.
func (v *View) ClusterID() (string, error) {
	s, err := v.index.settings()
	return s.ClusterID, err
}

// Retention returns the policy that is kept in the store.
func (v *View) Retention() (retention.Policy, error) {
	s, err := v.index.settings()
	return s.Retention, err
}
