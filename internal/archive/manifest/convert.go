package archive

import (
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/epochcache"
	"replicate.example/replicate/internal/replica"
)

// The format has types of its own, so that the store's can change. These go between the two.

func convert[From, To any](values []From, one func(From) To) (converted []To) {
	for _, value := range values {
		converted = append(converted, one(value))
	}
	return converted
}

func (e epoch) entry() epochcache.Entry            { return epochcache.Entry(e) }
func (g gap) inStore() replica.Gap                 { return replica.Gap(g) }
func (g groupOffset) inStore() replica.GroupOffset { return replica.GroupOffset(g) }

func (t transaction) open() checkpoint.Transaction {
	return checkpoint.Transaction{ProducerID: t.ProducerID, FirstOffset: t.FirstOffset}
}

func (t transaction) undecided() replica.Transaction {
	return replica.Transaction{ProducerID: t.ProducerID, FirstOffset: t.FirstOffset, EndOffset: t.EndOffset, Outcome: replica.Undecided}
}

func (l *archivedLog) epochs() epochcache.Cache {
	cache, _ := epochcache.New(convert(l.Epochs, epoch.entry)...) // Checked when the manifest was read.
	return cache
}

func (l *archivedLog) setEpochs(cache epochcache.Cache) {
	l.Epochs = convert(cache.Entries(), func(e epochcache.Entry) epoch { return epoch(e) })
}

func (l *archivedLog) setOpen(open []checkpoint.Transaction) {
	l.Open = convert(open, func(t checkpoint.Transaction) transaction {
		return transaction{ProducerID: t.ProducerID, FirstOffset: t.FirstOffset}
	})
}

func settingsOf(t replica.Topic) topicSettings {
	return topicSettings{t.Partitions, t.ReplicationFactor, t.CleanupPolicy, t.DeleteRetention.Milliseconds(), t.Config}
}

func (l *archivedLog) topic(name string) replica.Topic {
	s := l.Settings
	return replica.Topic{
		Name: name, ID: l.TopicID, Partitions: s.Partitions, ReplicationFactor: s.ReplicationFactor,
		CleanupPolicy: s.CleanupPolicy, DeleteRetention: time.Duration(s.DeleteRetentionMs) * time.Millisecond, Config: s.Config,
	}
}

// describe returns the log as a store would show it, but without an id.
func (m *manifest) describe(l *archivedLog) replica.Log {
	return replica.Log{
		Identity: checkpoint.Identity{
			Topic: m.Topic, Partition: m.Partition, Generation: l.Generation,
			TopicID: l.TopicID, ClusterID: l.ClusterID, SetAside: l.SetAside,
		},
		Checkpoint: checkpoint.Checkpoint{
			LogStart: l.Start, BatchEnd: l.BatchEnd, LogEnd: l.End, ArchivedOffset: l.End, LastEpoch: l.LastEpoch,
			MaxTimestamp: checkpoint.Unknown, Bytes: l.bytes(), Open: convert(l.Open, transaction.open),
			Status: checkpoint.Status{
				State: l.State, SourceLogStart: l.Source.LogStart, SourceHighWatermark: l.Source.HighWatermark,
				ContactedAt: l.Source.ContactedAt, CaughtUpAt: l.Source.CaughtUpAt,
			},
		},
		Epochs: l.epochs(),
	}
}
