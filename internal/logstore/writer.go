package logstore

import (
	"context"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"golang.org/x/sync/semaphore"

	"replicate.example/replicate/internal/logstore/fields"
	"replicate.example/replicate/internal/replica"
)

const (
	// A table waits this long for more of a backlog, and is committed at this age whatever comes.
	tableLinger = 250 * time.Millisecond
	tableAge    = 2 * time.Second
	// Tables are never merged, so a backlog too slow to fill them takes the other path for this long.
	tablePause = time.Minute

	// Each sync writes a page or two again, so the live tail's commits are kept this far apart.
	commitSpacing = 5 * time.Millisecond

	sealInterval = 10 * time.Second
)

// writer is the only way to the disk. One goroutine gathers changes into a group while another
// commits the previous group, so that writing overlaps syncing.
//
// A backlog's packs are written to a table, which is ingested just before the commit that refers to
// it. Until that commit nothing can reach them, so the two are atomic. Other packs ride in the commit.
type writer struct {
	store    *Store
	sizes    sizes
	queue    chan change
	queued   *semaphore.Weighted // Bytes of packs in the queue.
	groups   chan handover
	filled   chan int64
	stopOnce sync.Once
	stopped  chan struct{}

	// Owned by gather.
	position      heapPosition
	handedOver    time.Time
	logBytes      map[replica.LogID]int64
	held          int64
	smallTables   int // How many in a row were closed by time, at under a quarter of their size.
	noTablesUntil time.Time
	plainTables   int // How many more go without compression.
	tailsFilled   int // Since the start.

	// committing is held from before a commit becomes visible until it is durable.
	committing sync.RWMutex
	sealing    sync.Mutex
	sealedAt   time.Time
	reservedAt int64 // The bytes held when the reserve was last sized.

	mu      sync.Mutex
	durable map[replica.LogID]replica.Log
	commits int64
}

// heapPosition is how far the heap has been filled. It is part of every commit.
type heapPosition struct {
	commits     int64
	nextSegment int64
	// The segment that takes the packs from the write-ahead log. It has no packs while unassigned.
	tail, tailPacks, tailBytes int64
}

func (p heapPosition) encode() []byte {
	return fields.Writer(nil).Int(p.commits, p.nextSegment, p.tail, p.tailPacks, p.tailBytes)
}

func (p *heapPosition) decode(value []byte) error {
	r := fields.Read(value)
	*p = heapPosition{r.Int(), r.Int(), r.Int(), r.Int(), r.Int()}
	return r.Close()
}

// group is the changes of one commit.
type group struct {
	batch    *pebble.Batch
	table    *table
	logs     map[replica.LogID]*replica.Log // Nil for one that was removed.
	counters counters
	events   []replica.Event
	waiters  []chan struct{}
	urgent   bool
	filled   []int64 // Tail segments that are now full, so that the memtable should become their table.
	key      []byte
}

func startWriter(s *Store, position heapPosition) *writer {
	w := &writer{
		store: s, sizes: s.sizes(), position: position, commits: position.commits,
		queue: make(chan change, 1024), groups: make(chan handover), filled: make(chan int64, 16), stopped: make(chan struct{}),
		durable: map[replica.LogID]replica.Log{}, logBytes: map[replica.LogID]int64{}, sealedAt: time.Now(), reservedAt: -1,
	}
	w.queued = semaphore.NewWeighted(w.sizes.queue)
	for id, log := range s.logs {
		w.durable[id], w.logBytes[id] = log, log.Bytes
		w.held += log.Bytes
	}
	go w.gather()
	go w.commitGroups()
	go w.sinkSegments()
	return w
}

func (w *writer) weight(c *change) int64 { return min(c.size(), w.sizes.queue) }

// enqueue blocks while the queue is full, which is how a slow disk holds back the fetchers.
func (w *writer) enqueue(c change) {
	_ = w.queued.Acquire(context.Background(), w.weight(&c))
	w.queue <- c
}

func (w *writer) stop() {
	w.stopOnce.Do(func() { close(w.queue) })
	<-w.stopped
}

func (w *writer) gather() {
	defer close(w.groups)
	for first := range w.queue {
		g := &group{batch: w.store.db.NewBatch(), logs: map[replica.LogID]*replica.Log{}}
		w.add(g, &first)
		for w.extend(g) {
		}
		if g.table != nil && !g.urgent {
			w.judge(g.table)
		}
	}
}

// extend adds one more change to the group and returns true, or hands the group over and returns false.
func (w *writer) extend(g *group) bool {
	queue, groups := w.queue, w.groups
	var linger <-chan time.Time
	switch {
	case w.full(g):
		queue = nil
	case len(queue) > 0:
		groups = nil
	case g.table != nil:
		groups, linger = nil, time.After(time.Until(g.table.lastWrite.Add(tableLinger)))
	case time.Since(w.handedOver) < commitSpacing:
		groups, linger = nil, time.After(time.Until(w.handedOver.Add(commitSpacing)))
	}
	position := w.position
	position.commits++
	offer := handover{g, position, w.held}
	select {
	case c, open := <-queue:
		if open {
			w.add(g, &c)
			return true
		}
		w.groups <- offer
	case <-linger:
		w.groups <- offer
	case groups <- offer:
	}
	w.position, w.handedOver = position, time.Now()
	return false
}

func (w *writer) judge(t *table) {
	if w.smallTables++; t.size >= min(w.sizes.segment(w.held)/4, 8<<20) {
		w.smallTables = 0
	} else if w.smallTables >= 2 {
		w.noTablesUntil = time.Now().Add(tablePause)
	}
}

// handover is a finished group, with the state that its commit leads to.
type handover struct {
	*group
	position heapPosition
	held     int64
}

func (w *writer) full(g *group) bool {
	return g.urgent || len(g.filled) > 0 || g.batch.Len() >= w.sizes.commit ||
		g.table != nil && (g.table.size >= w.sizes.segment(w.held) || time.Since(g.table.started) >= tableAge)
}

func (w *writer) add(g *group, c *change) {
	defer w.queued.Release(w.weight(c))
	for _, e := range c.edits {
		g.apply(e)
	}
	for _, p := range c.erased {
		_ = g.batch.Delete(p.key(), nil) // A batch fails only when it is indexed.
	}
	if c.newSegment {
		w.position.tailPacks, w.position.tailBytes = 0, 0
	}
	// The commit waits for an open table anyway, so whatever joins that is written once at no cost in delay.
	bulk := g.table != nil || c.bulk && !time.Now().Before(w.noTablesUntil)
	for _, p := range c.packs {
		if bulk {
			p.place = w.addToTable(g, p)
		} else {
			p.place = w.addToTail(g, p)
		}
		g.apply(edit{key: p.key(p.log), value: p.encode()})
	}
	if bulk && c.bulk && len(c.packs) > 0 {
		g.table.lastWrite = time.Now()
		w.judgeCompression(g.table)
	}
	for i, log := range c.logs {
		g.logs[log.ID] = &c.logs[i]
		w.held += log.Bytes - w.logBytes[log.ID]
		w.logBytes[log.ID] = log.Bytes
	}
	for _, id := range c.removed {
		g.logs[id] = nil
		w.held -= w.logBytes[id]
		delete(w.logBytes, id)
	}
	if w.position.tailBytes >= w.tailLimit() {
		w.tailsFilled++
		w.position.tailPacks, w.position.tailBytes, g.filled = 0, 0, append(g.filled, w.position.tail)
	}
	g.counters, g.events = c.counters, append(g.events, c.events...)
	if c.done != nil {
		g.waiters, g.urgent = append(g.waiters, c.done), g.urgent || !c.patient
	}
}

// tailLimit keeps a segment of the live tail within one flush, since one that spans two is written again.
// Pebble's memtables start small and double, and it flushes unasked once they add up to half the full size.
func (w *writer) tailLimit() int64 {
	limit := w.sizes.memtable * 5 / 8
	if w.tailsFilled < 2 {
		limit = w.sizes.memtable * 7 / 16
	}
	return min(w.sizes.segment(w.held), limit)
}

func (w *writer) newSegment() int64 {
	w.position.nextSegment++
	return w.position.nextSegment - 1
}

func (w *writer) addToTable(g *group, p pack) place {
	if g.table == nil {
		g.table = w.newTable()
	}
	return g.table.addPack(p.data)
}

func (w *writer) addToTail(g *group, p pack) place {
	at := &w.position
	if at.tailPacks == 0 {
		at.tail = w.newSegment()
	}
	// With the log first in the slot, a flush puts each log's small packs side by side.
	where := place{at.tail, int64(p.log)%(1<<30)<<32 | at.tailPacks}
	at.tailPacks++
	at.tailBytes += p.size + w.sizes.rows
	_ = g.batch.Set(where.key(), p.data, nil)
	return where
}

// apply makes an edit in both copies of the index.
func (g *group) apply(e edit) {
	for _, prefix := range indexCopies {
		g.key = append(append(g.key[:0], prefix), e.key...)
		switch {
		case e.end != nil:
			_ = g.batch.DeleteRange(g.key, append([]byte{prefix}, e.end...), nil)
		case e.value == nil:
			_ = g.batch.Delete(g.key, nil)
		default:
			_ = g.batch.Set(g.key, e.value, nil)
		}
	}
}
