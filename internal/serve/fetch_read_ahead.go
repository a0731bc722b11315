package serve

import "replicate.example/replicate/internal/replica"

// A broker sends batches straight from its files, while this server has to read and check each batch first. So that
// a consumer need not wait for that, the consumer's next response is read while the last one is being sent.
//
// Reading ahead is a guess: that the client will fetch each partition again from where the last response ended, with
// the same limits. A wrong guess costs only the work. Only a fixed source is read ahead, since a live one could be
// truncated between the guess and the request.

// maxReadAheadBytes keeps half of the memory for records free for the requests that have really arrived. No read-ahead
// begins that would take the sum of all reservations beyond it.
const maxReadAheadBytes = fetchMemoryBytes / 2

// releaseAndReadAhead arranges what happens around the sending of an attempt's response. The next response is read
// meanwhile. Afterwards the attempt is released, and so is the earlier read-ahead, whose buffers the response may use.
func (c *connection) releaseAndReadAhead(sent *fetchAttempt) {
	var next *fetchAttempt
	c.whileSending = func() { next = c.readNextResponse(sent) }

	c.afterResponse(func() {
		sent.release()
		c.dropReadAhead()
		if next == nil {
			next = c.readNextResponse(sent) // The releases above may have freed the memory that was lacking.
		}
		c.readAhead = next
	})
}

func (c *connection) dropReadAhead() {
	if c.readAhead != nil {
		c.readAhead.release()
		c.readAhead = nil
	}
}

// readNextResponse reads what is likely to follow a response. It returns nil if there is no good guess, or no memory
// to spare. Of the sent records it uses only their sizes, so the sent attempt may have been released.
func (c *connection) readNextResponse(sent *fetchAttempt) *fetchAttempt {
	// After a full response, clients put other partitions first, so that no partition starves (KIP-74).
	if sent.snapshot.live() || sent.recordBytes == 0 || sent.full() {
		return nil
	}

	next := c.server.newFetchAttempt(sent.version, sent.isolation)
	next.snapshot = sent.snapshot // The snapshot of a fixed source can be used after it has been closed.
	next.roomBytes = sent.recordBytes + sent.roomBytes
	serverBytes := next.reservation.resize(next.roomBytes)
	if serverBytes > maxReadAheadBytes {
		next.release()
		return nil
	}

	for _, last := range sent.gathered {
		hasMore := last.nextOffset < last.partition.highWatermark
		if hasMore && !next.full() {
			next.prepareCursor(last, c.readAhead)
			// A refusal leaves nothing gathered, so the client's own request reads again and gets the refusal.
			_, _ = next.gather(last.partition, last.nextOffset, last.maxBytes)
		}
	}
	next.reservation.resize(next.recordBytes)
	return next
}

// takeReadAhead adds a partition's records that were read ahead to the attempt, if they are what the request asks for
// and if they fit.
func (f *fetchAttempt) takeReadAhead(log replica.LogID, fetchOffset int64, maxBytes int) (partitionRecords, bool) {
	ahead := f.readAhead
	sameKindOfRequest := ahead != nil && ahead.version == f.version && ahead.isolation == f.isolation
	if !sameKindOfRequest {
		return partitionRecords{}, false
	}

	records, found := ahead.gathered[log]
	fits := len(records.batches) <= min(maxBytes, f.roomBytes)
	if !found || records.fetchOffset != fetchOffset || !fits {
		return partitionRecords{}, false
	}

	// The records stay in the read-ahead's buffer, but count towards this attempt's reservation from here on.
	ahead.reservation.resize(max(0, ahead.reservation.bytes-len(records.batches)))
	f.count(records.batches)
	f.sendAtOnce = true
	records.maxBytes = maxBytes
	return records, true
}
