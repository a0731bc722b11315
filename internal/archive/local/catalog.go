package archive

import (
	"errors"
	"slices"
	"sync"

	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// catalog finds one partition's logs and events in a view, without reading every other's each time.
type catalog struct {
	mu        sync.Mutex
	lastLog   replica.LogID
	lastEvent int64
	logs      map[partitionKey][]replica.LogID
	events    map[partitionKey][]int64
}

// holdings is what a store has of one partition.
type holdings struct {
	logs      []replica.Log
	events    []event // Without those of pruning, which are the store's own affair.
	lastEvent int64   // The number of the store's latest event that has been seen, of any partition.
}

func (c *catalog) read(view *logstore.View, key partitionKey) (h holdings, err error) {
	ids, numbers, lastEvent, err := c.update(view, key)
	if err != nil {
		return h, err
	}
	h.lastEvent = lastEvent
	// What another caller found in a later view is not in this one.
	for _, id := range ids {
		if log, err := view.Log(id); err == nil {
			h.logs = append(h.logs, log)
		} else if !errors.Is(err, replica.ErrNoLog) {
			return h, err
		}
	}
	for _, n := range numbers {
		found, err := view.EventsBetween(n, n+1)
		if err != nil {
			return h, err
		}
		for _, e := range found {
			h.events = append(h.events, event{Event: e, Sequence: n})
		}
	}
	return h, nil
}

func (c *catalog) update(view *logstore.View, key partitionKey) (ids []replica.LogID, events []int64, lastEvent int64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.logs == nil {
		c.logs, c.events = map[partitionKey][]replica.LogID{}, map[partitionKey][]int64{}
	}
	logs, err := view.LogsAfter(c.lastLog)
	for _, log := range logs {
		of := partitionKey{log.Topic, log.Partition}
		c.logs[of], c.lastLog = append(c.logs[of], log.ID), max(c.lastLog, log.ID)
	}
	found, eventsErr := view.EventsBetween(c.lastEvent+1, 1<<62)
	for _, e := range found {
		if c.lastEvent++; e.Kind != replica.EventPrune {
			of := partitionKey{e.Topic, e.Partition}
			c.events[of] = append(c.events[of], c.lastEvent)
		}
	}
	return slices.Clone(c.logs[key]), slices.Clone(c.events[key]), c.lastEvent, errors.Join(err, eventsErr)
}

// load reads a partition's note and holdings as they are now.
func (c *catalog) load(s *logstore.Store, key partitionKey, archive string) (n note, h holdings, err error) {
	view, err := s.View()
	if err != nil {
		return n, h, err
	}
	defer view.Close()
	if n, err = readNote(view, key, archive); err == nil {
		h, err = c.read(view, key)
	}
	return n, h, err
}
