package restore

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/excerpttest"
)

func TestMain(m *testing.M) {
	stillness = time.Millisecond // The fake has handled a request by the time that its connection drops.
	os.Exit(m.Run())
}

var (
	must   = excerpttest.Must
	orders = replica.Topic{Name: "orders", CleanupPolicy: "delete", Config: map[string]string{"retention.ms": "-1"}}
)

// rig is a store and a fake cluster to restore it into.
type rig struct {
	*testing.T
	*kfake.Cluster
	client       *kgo.Client
	admin        *kadm.Client
	dir, journal string
	log          *bytes.Buffer
	filter       selection.Filter
}

func newRig(t *testing.T, topic replica.Topic, logs ...excerpttest.Log) *rig {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(2))
	must(t, err)
	t.Cleanup(cluster.Close)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(10*time.Millisecond), kgo.ProducerLinger(0), kgo.ClientID("stranger"))
	must(t, err)
	t.Cleanup(client.Close)
	return &rig{t, cluster, client, kadm.NewClient(client), excerpttest.Store(t, topic, logs...), t.TempDir(), new(bytes.Buffer), selection.Filter{}}
}

func (g *rig) prepare(o Options) (*Restore, error) {
	g.Helper()
	o.Client, o.Logger = []kgo.Opt{kgo.SeedBrokers(g.ListenAddrs()...)}, slog.New(slog.NewTextHandler(g.log, nil))
	o.JournalDir, o.Mode = cmp.Or(o.JournalDir, g.journal), cmp.Or(o.Mode, Original)
	var err error
	o.Range, err = selection.ParseRange(o.RangeText, "", time.Now())
	must(g, err)
	view, all := excerpttest.Open(g, g.dir)
	logs, err := excerpt.OneGeneration(g.filter, all)
	if err != nil {
		return nil, err
	}
	r, err := Prepare(g.Context(), view, logs, o)
	if err == nil {
		g.Cleanup(r.Close)
	}
	return r, err
}

func (g *rig) try(ctx context.Context, o Options) (*Restore, error) {
	g.Helper()
	r, err := g.prepare(o)
	if err == nil {
		err = r.Run(ctx)
	}
	return r, err
}

func (g *rig) restore(o Options) *Restore {
	g.Helper()
	r, err := g.try(g.Context(), o)
	must(g, err)
	return r
}

func (g *rig) refused(o Options, phrases ...string) {
	g.Helper()
	_, err := g.try(g.Context(), o)
	if err == nil {
		g.Fatalf("it succeeded, want %q", phrases)
	}
	g.says(err.Error(), phrases...)
}

func (g *rig) says(text string, phrases ...string) {
	g.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			g.Fatalf("%q lacks %q", text, phrase)
		}
	}
}

func (g *rig) notes(r *Restore, phrases ...string) {
	g.Helper()
	g.says(strings.Join(r.Notes(), "\n"), phrases...)
}

func (g *rig) consume() map[int32]excerpttest.Partition {
	g.Helper()
	return excerpttest.Consume(g, g.ListenAddrs(), "orders")
}

// intrude writes a record as another producer.
func (g *rig) intrude() {
	g.Helper()
	must(g, g.client.ProduceSync(g.Context(), &kgo.Record{Topic: "orders", Value: []byte("stranger")}).FirstErr())
}

func (g *rig) wantNoTopic() {
	g.Helper()
	if topics, err := g.admin.ListTopics(g.Context()); err != nil || len(topics) > 0 {
		g.Fatalf("the cluster has the topics %v (%v)", topics.Names(), err)
	}
}

func (g *rig) wantSettings(want string) {
	g.Helper()
	if _, own, err := readConfig(g.Context(), g.client, "orders"); own.String() != want {
		g.Fatalf("the settings are %s (%v), want %s", own, err, want)
	}
}

func (g *rig) wantGroup(group string, want int64) {
	g.Helper()
	offsets, err := g.admin.FetchOffsets(g.Context(), group)
	if got, ok := offsets.Lookup("orders", 0); !ok || got.At != want {
		g.Fatalf("group %s is at %+v (%v), want %d", group, got, err, want)
	}
}
