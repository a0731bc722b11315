package engine

import "time"

// Change is one step from a consistent state to the next. It is never split between commits.
//
// Its edits are applied first, in order. Then its erased packs are deleted, and then the [Participant] adds the
// new packs that came with the change.
type Change struct {
	edits []edit

	// Erased are the packs to delete from the heap.
	Erased []Place

	// PackBytes is the size of the packs that the Participant will add for this change.
	PackBytes int64

	// Backlog says that much more is on its way, so the packs should go straight into a table, and not through
	// the write-ahead log.
	Backlog bool

	// NewLiveTable ends the table that takes live writes, so that no later pack joins a table that exists.
	NewLiveTable bool

	// Done, if set, is closed once the commit has succeeded or failed. DB.Err tells which. The commit is made
	// without delay, unless Patient is set.
	Done    chan struct{}
	Patient bool
}

// edit sets an index key. Without a value it deletes the key, and with an end it deletes the keys up to that end.
type edit struct{ key, value, end []byte }

// Set writes an index row. The change keeps both slices.
func (c *Change) Set(key, value []byte) {
	c.edits = append(c.edits, edit{key: key, value: value})
}

// Delete deletes an index row.
func (c *Change) Delete(key []byte) {
	c.edits = append(c.edits, edit{key: key})
}

// DeleteRange deletes the index rows in a span.
func (c *Change) DeleteRange(span Span) {
	c.edits = append(c.edits, edit{key: span.Start, end: span.End})
}

// EditCount returns how many times Set, Delete and DeleteRange have been called.
func (c *Change) EditCount() int {
	return len(c.edits)
}

// Participant is the part that the engine's user takes in one commit. T is what the user sends along with each
// change. The methods are called in this order, and never two at once. A Participant's Add may overlap with the
// other three methods of the previous commit's Participant.
type Participant[T any] interface {
	// Add is called for each change that joins the commit. It adds the change's packs, with the rows that point at
	// them, and returns how many bytes of packs are in use in the whole store after the change.
	Add(commit *Commit, attached T) (heldBytes int64)

	// Finish writes the rows of which only the last value in a commit matters.
	Finish(commit *Commit)

	// Publish is called once the commit is durable, and before any Reader can show the commit.
	Publish()

	// Announce is called after Publish, with no lock held. The next commit waits for it.
	Announce(took time.Duration)
}
