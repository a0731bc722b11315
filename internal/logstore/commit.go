package logstore

import (
	"maps"
	"slices"
	"sync"
	"time"

	"replicate.example/replicate/internal/logstore/engine"
	"replicate.example/replicate/internal/replica"
)

// logCommit is the logs' part in one commit of the engine. It implements engine.Participant, and so runs on the
// engine's goroutines, where it must not touch the staged state.
//
// A commit may hold hundreds of appends to one log. Only the log's last checkpoint in the commit is written.
type logCommit struct {
	store    *Store
	logs     map[replica.LogID]*replica.Log // The last state of each log that changed. It is nil for a removed log.
	counters counters
	events   []replica.Event
}

func (s *Store) newCommit() engine.Participant[logChanges] {
	return &logCommit{store: s, logs: map[replica.LogID]*replica.Log{}}
}

// Add writes a change's packs, and remembers the rest of the change for Finish.
func (c *logCommit) Add(commit *engine.Commit, changes logChanges) (heldBytes int64) {
	for _, p := range changes.packs {
		p.place = commit.AddPack(int64(p.log), p.data)
		commit.Set(p.key(p.log), p.encode())
	}

	sizes := &c.store.sizes
	for i := range changes.logs {
		log := &changes.logs[i]
		c.logs[log.ID] = log
		sizes.set(log.ID, log.Bytes)
	}
	for _, id := range changes.removed {
		c.logs[id] = nil
		sizes.remove(id)
	}

	c.counters = changes.counters
	c.events = append(c.events, changes.events...)
	return sizes.totalBytes
}

// Finish writes the checkpoints and the counters.
func (c *logCommit) Finish(commit *engine.Commit) {
	for id, log := range c.logs {
		if log == nil {
			commit.Delete(logKey(checkpointKind, id))
			continue
		}
		value, _ := log.Checkpoint.MarshalBinary() // It never fails.
		commit.Set(logKey(checkpointKind, id), value)
	}
	commit.Set(countersKey, c.counters.encode())
}

// Publish makes Store.Logs show the commit.
func (c *logCommit) Publish() {
	c.store.durable.update(c.logs)
}

// Announce tells the store's user of the commit and its events.
func (c *logCommit) Announce(took time.Duration) {
	if onCommit := c.store.options.OnCommit; onCommit != nil {
		onCommit(took)
	}
	for _, event := range c.events {
		c.store.announce(event)
	}
}

// logSizes adds up the bytes of all logs, by which the engine sizes its tables. Only logCommit.Add uses it.
type logSizes struct {
	byLog      map[replica.LogID]int64
	totalBytes int64
}

func (z *logSizes) load(logs []replica.Log) {
	z.byLog = make(map[replica.LogID]int64, len(logs))
	for _, log := range logs {
		z.set(log.ID, log.Bytes)
	}
}

func (z *logSizes) set(id replica.LogID, bytes int64) {
	z.totalBytes += bytes - z.byLog[id]
	z.byLog[id] = bytes
}

func (z *logSizes) remove(id replica.LogID) {
	z.totalBytes -= z.byLog[id]
	delete(z.byLog, id)
}

// durableLogs is the state of every log after the last durable commit.
type durableLogs struct {
	mu   sync.Mutex
	byID map[replica.LogID]replica.Log
}

func (d *durableLogs) load(logs []replica.Log) {
	d.byID = make(map[replica.LogID]replica.Log, len(logs))
	for _, log := range logs {
		d.byID[log.ID] = log
	}
}

func (d *durableLogs) update(changed map[replica.LogID]*replica.Log) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, log := range changed {
		if log == nil {
			delete(d.byID, id)
		} else {
			d.byID[id] = *log
		}
	}
}

func (d *durableLogs) get(id replica.LogID) (replica.Log, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	log, ok := d.byID[id]
	return log, ok
}

func (d *durableLogs) all() []replica.Log {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.byID))
}
