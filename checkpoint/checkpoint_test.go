package checkpoint_test

import (
	"encoding"
	"reflect"
	"testing"
	"time"

	"replicate.example/replicate/checkpoint"
)

var (
	noon     = time.Date(2026, 1, 31, 12, 0, 0, 0, time.UTC)
	identity = checkpoint.Identity{
		Topic: "orders", Partition: 7, Generation: 2,
		TopicID: checkpoint.TopicID{1, 0xfb, 0xff}, ClusterID: "c", SetAside: "ab",
	}
	sample = checkpoint.Checkpoint{
		LogStart: 5, BatchEnd: 90, LogEnd: 100, LastEpoch: -1, MaxTimestamp: 1 << 41, Bytes: 4096,
		Open: []checkpoint.Transaction{{ProducerID: 9, FirstOffset: 3}, {ProducerID: 4, FirstOffset: 60}},
		Status: checkpoint.Status{
			State: checkpoint.Fetching, SourceLogStart: -1, SourceHighWatermark: 130, ContactedAt: noon,
		},
	}
)

// codec is a pointer to a T that can be encoded and decoded.
type codec[T any] interface {
	*T
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

func requireRoundTrip[T any, P codec[T]](t *testing.T, value T) {
	data, _ := P(&value).MarshalBinary()
	var back T
	if err := P(&back).UnmarshalBinary(data); err != nil || !reflect.DeepEqual(back, value) {
		t.Fatalf("%+v came back as %+v, %v", value, back, err)
	}

	tooShort := data[:len(data)-1]
	tooLong := append(data, 0)
	if P(&back).UnmarshalBinary(tooShort) == nil || P(&back).UnmarshalBinary(tooLong) == nil {
		t.Fatalf("%+v was read from the wrong number of bytes", value)
	}
}

func TestRoundTrip(t *testing.T) {
	requireRoundTrip(t, identity)
	requireRoundTrip(t, sample)
}

func FuzzUnmarshal(f *testing.F) {
	for _, value := range []encoding.BinaryMarshaler{identity, sample} {
		data, _ := value.MarshalBinary()
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if id := new(checkpoint.Identity); id.UnmarshalBinary(data) == nil {
			requireRoundTrip(t, *id)
		}
		if c := new(checkpoint.Checkpoint); c.UnmarshalBinary(data) == nil {
			requireRoundTrip(t, *c)
		}
	})
}

func TestTopicIDIsSpeltAsKafkaDoes(t *testing.T) {
	if got := identity.TopicID.String(); got != "Afv_AAAAAAAAAAAAAAAAAA" {
		t.Error(got)
	}
}

func TestLastStableOffsetIsNotBelowTheLogStart(t *testing.T) {
	c := sample
	for _, want := range []int64{5, 60, 100} {
		if got := c.LastStableOffset(); got != want {
			t.Errorf("with %v open it is %d, want %d", c.Open, got, want)
		}
		c.Open = c.Open[min(1, len(c.Open)):] // The oldest transaction ends.
	}
}

func TestLagIsUnknownUnlessFresh(t *testing.T) {
	if lag, ok := sample.Lag(noon); lag != 30 || !ok {
		t.Errorf("the lag is %d, %t", lag, ok)
	}
	failed := sample
	failed.Status.Error = "refused"
	if _, ok := failed.Lag(noon); ok {
		t.Error("a failed log has a lag")
	}
	if _, ok := sample.Lag(noon.Add(time.Second)); ok {
		t.Error("a stale log has a lag")
	}
}
