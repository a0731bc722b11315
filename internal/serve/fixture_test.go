package serve

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/batchtest"
)

const (
	orders   = "orders"
	patience = time.Minute
)

var (
	data, marker = batchtest.Data, batchtest.Marker
	ordersID     = checkpoint.TopicID{1}
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func equal[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantCode(tb testing.TB, what string, got int16, want *kerr.Error) {
	tb.Helper()
	if got != errorCode(want) {
		tb.Fatalf("%s: got %v, want %v", what, kerr.ErrorForCode(got), want)
	}
}

func await(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

// rig is a store with the log orders-0, and the latest server over it.
type rig struct {
	tb      testing.TB
	store   *logstore.Store
	log     replica.Log
	commits Commits
	options Options
	server  *Server

	groupMemoryBytes int

	mu     sync.Mutex
	logged bytes.Buffer
}

func newRig(tb testing.TB, specs ...batchtest.Spec) *rig {
	tb.Helper()
	r := &rig{tb: tb, options: Options{Listen: "127.0.0.1:0"}}
	var err error
	r.store, err = logstore.Open(tb.TempDir(), logstore.Options{
		Compression: logstore.CompressionNone, Memory: 16 << 20, MinFree: 1, OnCommit: func(time.Duration) { r.commits.Notify() },
	})
	must(tb, err)
	tb.Cleanup(func() { must(tb, r.store.Close()) })
	must(tb, r.store.SetClusterID("source"))
	r.log = r.create(logstore.LogSpec{Identity: checkpoint.Identity{Topic: orders, Generation: 1, TopicID: ordersID}})
	r.append(specs...)
	return r
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logged.Write(line)
}

func (r *rig) awaitLog(phrase string) {
	r.tb.Helper()
	await(r.tb, "the log says "+phrase, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return strings.Contains(r.logged.String(), phrase)
	})
}

func (r *rig) logger() *slog.Logger { return slog.New(slog.NewTextHandler(r, nil)) }

// durable takes the result of a change to the store.
func (r *rig) durable(log replica.Log, err error) replica.Log {
	r.tb.Helper()
	must(r.tb, errors.Join(err, r.store.Sync()))
	return log
}

func (r *rig) create(n logstore.LogSpec) replica.Log { return r.durable(r.store.Create(n)) }

func (r *rig) append(specs ...batchtest.Spec) {
	r.durable(r.store.Append(r.log.ID, logstore.Append{Batches: batchtest.Join(specs...)}))
}

func (r *rig) save(offsets ...replica.GroupOffset) {
	must(r.tb, r.store.SaveGroupOffsets(map[replica.LogID][]replica.GroupOffset{r.log.ID: offsets}))
}

func (r *rig) start(source Source) *rig {
	r.tb.Helper()
	config, err := Load(r.options)
	must(r.tb, err)
	config.groupMemoryBytes = cmp.Or(r.groupMemoryBytes, config.groupMemoryBytes)
	r.server, err = Start(config, source, r.logger())
	must(r.tb, err)
	r.tb.Cleanup(r.server.Close)
	return r
}

func (r *rig) liveSource() Source {
	return NewLiveSource(LiveBackup{
		ClusterID:  r.store.ClusterID,
		Logs:       r.store.Logs,
		Open:       func() (logread.Reader, error) { return r.store.View() },
		NextCommit: r.commits.Next,
	})
}

func (r *rig) live() *rig { return r.start(r.liveSource()) }

// fixed serves the store as it is now, within a value of -o.
func (r *rig) fixed(offsets string) *rig { return r.start(r.fixedSource(offsets, time.Time{})) }

func (r *rig) fixedSource(offsets string, groupsAt time.Time) Source {
	r.tb.Helper()
	view, err := r.store.View()
	must(r.tb, err)
	r.tb.Cleanup(func() { must(r.tb, view.Close()) })
	return r.sourceOf(view, offsets, groupsAt)
}

func (r *rig) sourceOf(view logread.Reader, offsets string, groupsAt time.Time) Source {
	r.tb.Helper()
	logs, err := view.Logs()
	must(r.tb, err)
	selected := Selection{GroupsAt: groupsAt}
	selected.Logs, err = selection.Filter{}.Newest(logs)
	must(r.tb, err)
	selected.Range, err = selection.ParseRange(offsets, "", time.Now())
	must(r.tb, err)
	source, err := NewFixedSource(view, selected, r.logger())
	must(r.tb, err)
	return source
}

func (r *rig) client(options ...kgo.Opt) *kgo.Client {
	r.tb.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(r.server.Addr()), kgo.MetadataMinAge(10*time.Millisecond))...)
	must(r.tb, err)
	r.tb.Cleanup(client.Close)
	return client
}

func (r *rig) context() context.Context {
	ctx, cancel := context.WithTimeout(r.tb.Context(), patience)
	r.tb.Cleanup(cancel)
	return ctx
}

// consume returns the values that franz-go's decoder makes of fetches from an offset to the partition's end.
func (r *rig) consume(offset int64, isolation int8, maxBytes int32) string {
	r.tb.Helper()
	w, level := r.dial(), kgo.ReadUncommitted()
	if isolation == readCommitted {
		level = kgo.ReadCommitted()
	}
	var values []string
	for {
		request := fetchRequest(offset)
		request.IsolationLevel, request.Topics[0].Partitions[0].PartitionMaxBytes = isolation, maxBytes
		reply := w.fetch(request)
		wantCode(r.tb, "fetch", reply.ErrorCode, nil)
		if offset >= reply.HighWatermark || isolation == readCommitted && offset >= reply.LastStableOffset {
			return strings.Join(values, " ")
		}
		got, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: level}, &reply, kgo.DefaultDecompressor(), nil)
		if must(r.tb, got.Err); next <= offset {
			r.tb.Fatalf("stuck at offset %d of %d", offset, reply.HighWatermark)
		}
		for _, record := range got.Records {
			values = append(values, string(record.Value))
		}
		offset = next
	}
}

// wire is a connection that sends requests just as they are.
type wire struct {
	net.Conn
	tb testing.TB
}

func (r *rig) dial() wire {
	r.tb.Helper()
	socket, err := net.Dial("tcp", r.server.Addr())
	must(r.tb, err)
	r.tb.Cleanup(func() { _ = socket.Close() })
	must(r.tb, socket.SetDeadline(time.Now().Add(patience)))
	return wire{socket, r.tb}
}

func frame(request kmsg.Request) []byte {
	return new(kmsg.RequestFormatter).AppendRequest(nil, request, 7)
}

func (w wire) send(request kmsg.Request) {
	w.tb.Helper()
	_, err := w.Write(frame(request))
	must(w.tb, err)
}

func decodeReply(reply []byte, response kmsg.Response) error {
	header := 4
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		header++
	}
	return response.ReadFrom(reply[header:])
}

func receive[R kmsg.Response](w wire, request kmsg.Request) R {
	w.tb.Helper()
	var size uint32
	must(w.tb, binary.Read(w, binary.BigEndian, &size))
	reply := make([]byte, size)
	_, err := io.ReadFull(w, reply)
	response := request.ResponseKind()
	must(w.tb, errors.Join(err, decodeReply(reply, response)))
	return response.(R)
}

func ask[R kmsg.Response](w wire, request kmsg.Request) R {
	w.tb.Helper()
	w.send(request)
	return receive[R](w, request)
}

func (w wire) wantClosed() {
	w.tb.Helper()
	n, err := w.Read(make([]byte, 1))
	if timeout, ok := errors.AsType[net.Error](err); n > 0 || ok && timeout.Timeout() {
		w.tb.Fatalf("the connection is still open: read %d bytes, %v", n, err)
	}
}

func fetchRequest(offset int64) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MinBytes = 12, 1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: orders, TopicID: ordersID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return request
}

func (w wire) fetch(request *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	w.tb.Helper()
	return ask[*kmsg.FetchResponse](w, request).Topics[0].Partitions[0]
}

func listRequest(timestamp int64, isolation int8) *kmsg.ListOffsetsRequest {
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Timestamp = timestamp
	return &kmsg.ListOffsetsRequest{Version: 7, IsolationLevel: isolation,
		Topics: []kmsg.ListOffsetsRequestTopic{{Topic: orders, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}}
}

func (w wire) offsetAt(timestamp int64, isolation int8) int64 {
	w.tb.Helper()
	answer := ask[*kmsg.ListOffsetsResponse](w, listRequest(timestamp, isolation)).Topics[0].Partitions[0]
	wantCode(w.tb, "ListOffsets", answer.ErrorCode, nil)
	return answer.Offset
}

func (w wire) metadata() *kmsg.MetadataResponse {
	return ask[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Version: 12})
}

func countBatches(records []byte) int { return len(slices.Collect(batch.All(records))) }
