package logstore

import (
	"errors"

	"replicate.example/replicate/epochcache"
	"replicate.example/replicate/internal/logstore/engine"
	"replicate.example/replicate/internal/logstore/fields"
	"replicate.example/replicate/internal/replica"
)

// logs returns every log, in the order of sortLogs.
func (x index) logs() ([]replica.Log, error) {
	return x.logsBetween(0, aboveEveryLog)
}

// logsBetween returns the logs with the ids from one up to another, which is excluded.
func (x index) logsBetween(firstID, endID replica.LogID) ([]replica.Log, error) {
	byID := map[replica.LogID]*logFromRows{}
	for _, kind := range []byte{identityKind, checkpointKind, epochsKind} {
		for row, err := range x.Rows(engine.Span{Start: logKey(kind, firstID), End: logKey(kind, endID)}) {
			if err != nil {
				return nil, err
			}
			id := replica.LogID(engine.LastNumber(row.Key))
			if byID[id] == nil {
				byID[id] = &logFromRows{log: replica.Log{ID: id}}
			}
			if err := byID[id].decode(kind, row.Value); err != nil {
				return nil, x.Malformed(row.Key, err)
			}
		}
	}

	logs := make([]replica.Log, 0, len(byID))
	for id, found := range byID {
		if !found.hasIdentity || !found.hasCheckpoint {
			return nil, x.Malformed(logKey(identityKind, id), errors.New("a log lacks its identity or its checkpoint"))
		}
		logs = append(logs, found.log)
	}
	sortLogs(logs)
	return logs, nil
}

// logFromRows is a log that is being put together from its three rows. A log that never had epochs has only two.
type logFromRows struct {
	log           replica.Log
	hasIdentity   bool
	hasCheckpoint bool
}

func (l *logFromRows) decode(kind byte, value []byte) (err error) {
	switch kind {
	case identityKind:
		l.hasIdentity = true
		return l.log.Identity.UnmarshalBinary(value)
	case checkpointKind:
		l.hasCheckpoint = true
		return l.log.Checkpoint.UnmarshalBinary(value)
	}
	l.log.Epochs, err = decodeEpochs(value)
	return err
}

func encodeEpochs(cache epochcache.Cache) []byte {
	entries := cache.Entries()
	w := fields.Writer(nil).Int(int64(len(entries)))
	for _, entry := range entries {
		w = w.Int(int64(entry.Epoch), entry.StartOffset)
	}
	return w
}

func decodeEpochs(value []byte) (epochcache.Cache, error) {
	r := fields.Read(value)
	entries := make([]epochcache.Entry, r.Count())
	for i := range entries {
		entries[i] = epochcache.Entry{Epoch: r.Int32(), StartOffset: r.Int()}
	}
	if err := r.Close(); err != nil {
		return epochcache.Cache{}, err
	}
	return epochcache.New(entries...)
}

// counters are the numbers that belong to the whole store. Every commit writes them.
type counters struct {
	logs         int64 // How many logs were ever made, which is also the highest log id.
	events       int64 // How many events were ever made, which is also the highest event number.
	garbageBytes int64 // The size of the packs that no log refers to, and that Reclaim has yet to free.
}

func (c counters) encode() []byte {
	return fields.Writer(nil).Int(c.logs, c.events, c.garbageBytes)
}

func (c *counters) decode(value []byte) error {
	r := fields.Read(value)
	*c = counters{logs: r.Int(), events: r.Int(), garbageBytes: r.Int()}
	return r.Close()
}
