package follower

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/fakecluster"
)

var (
	seeds     = flag.Int("seeds", 300, "how many seeds the simulation runs")
	firstSeed = flag.Int("first-seed", 0, "the first of them")
)

// TestSimulation runs the real fetchers and store through a seeded series of misfortunes.
// The seed fixes those; which write a disk fault strikes can vary with the store's own goroutines.
func TestSimulation(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // Each seed is small and short-lived.
	if testing.Short() {
		*seeds = min(*seeds, 60)
	}
	reached := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*seeds && !t.Failed(); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { simulate(t, uint64(seed), reached) })
	}
	t.Log(reached)
	if *seeds < 300 || t.Failed() {
		return
	}
	for _, what := range []string{
		"power loss", "write error", "table ingested", "fault after a table was linked",
		"truncation epoch_diverged", "truncation leader_behind", "truncation records_differ",
		"gap source_retention", "gap compaction", "undecided source_retention", "undecided compaction",
		"generation topic_recreated", "generation history_replaced", "prune requested", "cut below the log's start",
	} {
		if reached[what] == 0 {
			t.Errorf("no seed reached %q", what)
		}
	}
}

type simulation struct {
	*rig
	random  *rand.Rand
	disk    *faultyDisk
	reached map[string]int
	story   []string

	announced map[*fakecluster.Origin]bool
	observed  map[replica.LogID]replica.Log
	doomed    []replica.LogID // Those that we have asked to remove.
	promised  []replica.Log   // The logs as the last store left them.

	archived map[replica.LogID][]archivedBatch // Nil unless the store has an archive.
}

func simulate(t *testing.T, seed uint64, reached map[string]int) {
	random := rand.New(rand.NewPCG(seed, 0))
	versions := []fakecluster.Version{fakecluster.V3_9, fakecluster.V3_9, fakecluster.V3_9, fakecluster.V2_8, fakecluster.V2_3, fakecluster.V0_11, fakecluster.V0_10}
	s := &simulation{
		rig: newRig(t, versions[random.IntN(len(versions))]), random: random, reached: reached,
		announced: map[*fakecluster.Origin]bool{}, observed: map[replica.LogID]replica.Log{},
	}
	defer func() {
		if t.Failed() {
			t.Logf("Kafka %s: %q", s.cluster.Version.Name, s.story)
		}
	}()
	s.config = Config{Include: regexp.MustCompile("t"), Fetch: FetchConfig{
		Fetchers: 1 + random.IntN(2), MaxBytes: 60 << random.IntN(6), ResponseMaxBytes: 200 << random.IntN(5),
	}}
	s.compression = []logstore.Compression{logstore.CompressionNone, logstore.CompressionFast, logstore.CompressionZstd}[seed%3]
	s.createTopic()
	s.mount(vfs.NewCrashableMem())
	s.boot()
	if seed%4 == 3 {
		s.attachArchive()
	}

	s.intercept = s.duringRequest
	for range 50 {
		s.step()
	}

	s.intercept = nil
	s.disk.disarm()
	s.recover()
	s.heal()
	s.catchUp()
	s.audit()
	s.compareWithLeaders()
}

func (s *simulation) tell(format string, args ...any) {
	s.story = append(s.story, fmt.Sprintf(format, args...))
}

func (s *simulation) step() {
	switch n := s.random.IntN(100); {
	case n < 35:
		s.produce()
	case n < 55:
		s.misfortune()
	case n < 56:
		s.tell("aim a disk fault between a table and its commit")
		s.disk.arm(1+s.random.IntN(8), s.random.IntN(2) == 0, s.random.Uint64())
		s.disk.awaitTable()
	case n < 58:
		s.tell("arm a disk fault")
		s.disk.arm(s.random.IntN(1<<s.random.IntN(7)), s.random.IntN(2) == 0, s.random.Uint64())
	case n < 59:
		s.tell("restart")
		s.shutDown()
		s.boot()
	case n < 61 && s.archived == nil:
		s.prune()
	case n < 70 && s.archived != nil:
		s.archiveAndPrune()
	default:
		s.run()
	}
	if s.random.IntN(4) > 0 {
		_ = s.store.Sync() // A failure is found by recover.
		s.observe()
	}
	s.recover()
}

func (s *simulation) run() {
	s.tell("run")
	if s.random.IntN(3) > 0 {
		if err := s.manager.refresh(context.Background()); err != nil && s.store.Err() == nil {
			s.tb.Fatal(err)
		}
	}
	for range 1 + s.random.IntN(5) {
		s.round()
	}
}

// duringRequest makes replies late, so that the cluster has changed when they arrive, or loses them.
func (s *simulation) duringRequest(request kmsg.Request, _ kmsg.Response) error {
	switch n := s.random.IntN(100); {
	case n < 3:
		s.tell("during %s", kmsg.NameForKey(request.Key()))
		s.misfortune()
	case n < 4:
		s.tell("lose the reply to %s", kmsg.NameForKey(request.Key()))
		s.connections++
		return errors.New("connection reset")
	}
	return nil
}

func (s *simulation) createTopic() {
	topic := s.cluster.Create("t", 1+s.random.IntN(2))
	topic.Configs["delete.retention.ms"] = "2000"
}

func (s *simulation) anyLog() (int32, *fakecluster.Log) {
	if s.cluster.Topics["t"] == nil {
		s.createTopic()
	}
	logs := s.cluster.Topics["t"].Logs
	p := s.random.IntN(len(logs))
	return int32(p), logs[p]
}

func (s *simulation) produce() {
	p, l := s.anyLog()
	for range 1 + s.random.IntN(6) {
		if producer := s.random.Int64N(3); s.random.IntN(3) == 0 {
			l.EndTransaction(producer, s.random.IntN(2) == 0)
		} else {
			l.Produce(1+s.random.Int64N(3), producer)
		}
	}
	s.tell("produce to %d until %d", p, l.End)
}

func (s *simulation) misfortune() {
	p, l := s.anyLog()
	broker := int32(1 + s.random.IntN(fakecluster.Brokers))
	// Where requests carry no epoch or no topic id, only an error or a silence gives a change away.
	unfenced := s.cluster.Version.Fetch < 9
	switch n := s.random.IntN(100); {
	case n < 10:
		l.Elect(broker)
		l.Uncommitted = s.random.Int64N(4)
		s.tell("elect for %d, epoch %d", p, l.Epoch)
	case n < 28:
		l.Lose(1 + s.random.IntN(6))
		if l.Elect(broker); unfenced {
			s.wait(time.Hour)
		}
		s.tell("unclean election for %d at %d, epoch %d", p, l.End, l.Epoch)
	case n < 38:
		l.RollBack(1 + s.random.IntN(6))
		s.connections++
		s.cluster.EvictSessions()
		s.tell("roll %d back to %d, epoch %d", p, l.End, l.Epoch)
	case n < 50 && s.noLossPending(p):
		l.Expire(l.Start + s.random.Int64N(l.HighWatermark()-l.Start+1))
		s.tell("expire %d to %d", p, l.Start)
	case n < 72 && s.noLossPending(p):
		for range 1 + s.random.IntN(3) {
			l.Compact(s.random)
		}
		s.tell("compact %d", p)
	case n < 72:
	case n < 78:
		if s.cluster.Delete("t"); s.random.IntN(3) > 0 {
			s.createTopic()
		}
		if s.cluster.Version.Fetch <= lastFetchByName {
			s.wait(time.Hour)
		}
		s.tell("delete or re-create the topic")
	case n < 84:
		s.cluster.Lagging[broker] = !s.cluster.Lagging[broker]
		s.tell("broker %d lags: %t", broker, s.cluster.Lagging[broker])
	case n < 90:
		s.cluster.EvictSessions()
	case n < 94:
		s.cluster.Throttle = 100
	default:
		s.heal()
	}
}

// noLossPending reports whether the mirror has dealt with all that the partition has lost. Until then
// the source must keep the evidence: nobody can compare records that it has already deleted.
func (s *simulation) noLossPending(partition int32) bool {
	if s.store == nil || s.store.Sync() != nil {
		return false
	}
	s.observe()
	for _, log := range s.store.Logs() {
		if log.Current() && log.Partition == partition {
			if held := s.read(log); len(held) > 0 && held[len(held)-1].Lost || s.archiveEndsInLoss(log) {
				return false
			}
		}
	}
	return s.store.Err() == nil
}

func (s *simulation) heal() {
	clear(s.cluster.Lagging)
	if t := s.cluster.Topics["t"]; t != nil {
		for _, l := range t.Logs {
			l.Uncommitted = 0
		}
	}
}

func (s *simulation) prune() {
	if s.store.Sync() != nil {
		return
	}
	s.observe()
	logs := s.store.Logs()
	if len(logs) == 0 {
		return
	}
	log := logs[s.random.IntN(len(logs))]
	removal := logstore.Removal{Log: log, Before: log.LogStart + s.random.Int64N(log.LogEnd-log.LogStart+1), Reason: replica.ReasonRequested}
	if !log.Current() && s.random.IntN(2) == 0 {
		removal = logstore.PlanWhole(log)
	}
	s.tell("prune %s before %d", log.Identity, removal.Before)
	for _, b := range s.read(log) {
		if b.Spec.Last < removal.Before {
			delete(s.announced, b.Origin)
		}
	}
	if removal.Whole {
		s.doomed = append(s.doomed, log.ID)
	}
	err := s.store.Prune(context.Background(), []logstore.Removal{removal})
	if err == nil {
		err = s.store.Reclaim(context.Background())
	}
	if err != nil && s.store.Err() == nil {
		s.tb.Fatal(err)
	}
}

// faultyDisk fails one write. If that is a power loss, it keeps what a disk might hold at that instant.
type faultyDisk struct {
	memory *vfs.MemFS

	mu        sync.Mutex
	countdown int // Negative when not armed.
	powerLoss bool
	seed      uint64
	struck    bool
	survivor  *vfs.MemFS
	ingested  bool

	aimed, waiting bool // The countdown starts when a table is linked into the database, and none has been yet.
}

func (d *faultyDisk) arm(writes int, powerLoss bool, seed uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.struck {
		d.countdown, d.powerLoss, d.seed, d.aimed, d.waiting = writes, powerLoss, seed, false, false
	}
}

func (d *faultyDisk) awaitTable() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.aimed, d.waiting = !d.struck, !d.struck
}

func (d *faultyDisk) disarm() { d.arm(-1, false, 0) }

func (d *faultyDisk) inject(op errorfs.Op) error {
	if op.Kind.ReadOrWrite() == errorfs.OpIsRead || op.Kind == errorfs.OpFileClose {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ingested = d.ingested || op.Kind == errorfs.OpLink
	if d.survivor != nil {
		return errorfs.ErrInjected
	}
	if d.waiting = d.waiting && op.Kind != errorfs.OpLink; d.waiting {
		return nil
	}
	if d.countdown--; d.countdown != -1 {
		return nil
	}
	if d.struck = true; d.powerLoss {
		random := rand.New(rand.NewPCG(d.seed, 0))
		d.survivor = d.memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * random.IntN(3), RNG: random})
	}
	return errorfs.ErrInjected
}

func (d *faultyDisk) hasStruck() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.struck
}

func (s *simulation) mount(memory *vfs.MemFS) {
	s.disk = &faultyDisk{memory: memory, countdown: -1}
	s.files = errorfs.Wrap(memory, errorfs.InjectorFunc(s.disk.inject))
}

// recover restarts the mirror if its disk has failed.
func (s *simulation) recover() {
	if s.disk.hasStruck() {
		s.shutDown()
		s.boot()
	} else if err := s.store.Err(); err != nil && !s.disk.hasStruck() {
		s.tb.Fatalf("the store failed by itself: %v", err)
	}
}

func (s *simulation) shutDown() {
	closing := s.store
	if err := s.stop(); err != nil && !s.disk.hasStruck() {
		s.tb.Fatal(err)
	}
	// Whatever the store calls durable to its last breath must survive.
	for _, log := range closing.Logs() {
		if !slices.Contains(s.doomed, log.ID) {
			s.promised = append(s.promised, log)
		}
	}
}

func (s *simulation) boot() {
	for {
		if s.disk.hasStruck() {
			s.replaceDisk()
		}
		err := s.start()
		if err == nil {
			break
		}
		if !s.disk.hasStruck() {
			s.tb.Fatalf("the store does not open: %v", err)
		}
	}
	s.audit()
}

func (s *simulation) replaceDisk() {
	d, what := s.disk, "write error"
	d.mu.Lock()
	memory := d.memory
	if d.survivor != nil {
		memory, what = d.survivor, "power loss"
	}
	if d.aimed {
		s.reached["fault after a table was linked"]++
	}
	d.mu.Unlock()
	s.tell("%s", what)
	s.reached[what]++
	if s.mount(memory); s.random.IntN(4) == 0 {
		s.disk.arm(s.random.IntN(60), s.random.IntN(2) == 0, s.random.Uint64()) // Strike during recovery too.
	}
}
