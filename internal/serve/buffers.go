package serve

import (
	"math/bits"
	"sync"
)

// buffers holds *[]byte by the power of two that is their size, so that a small reply to a slow client
// never pins a large buffer.
var buffers [bits.UintSize]sync.Pool

// borrow returns an empty buffer with room for size bytes, which must be more than 0.
func borrow(size int) *[]byte {
	class := bits.Len(uint(size - 1))
	if buffer, ok := buffers[class].Get().(*[]byte); ok {
		return buffer
	}
	return new(make([]byte, 0, 1<<class))
}

func giveBack(buffer *[]byte) {
	*buffer = (*buffer)[:0]
	buffers[bits.Len(uint(cap(*buffer)-1))].Put(buffer)
}

// accumulator gathers bytes in borrowed buffers.
type accumulator struct{ buffer *[]byte }

func (a *accumulator) bytes() []byte {
	if a.buffer == nil {
		return []byte{} // librdkafka takes null records for a malformed reply.
	}
	return *a.buffer
}

func (a *accumulator) add(data []byte) {
	if held := a.bytes(); len(held)+len(data) > cap(held) {
		larger := borrow(max(len(held)+len(data), min(4*len(held), 1<<20))) // Long steps, since each is a copy.
		*larger = append(*larger, held...)
		a.release()
		a.buffer = larger
	}
	*a.buffer = append(*a.buffer, data...)
}

func (a *accumulator) release() {
	if a.buffer != nil {
		giveBack(a.buffer)
		a.buffer = nil
	}
}
