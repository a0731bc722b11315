package archive

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/batchtest"
)

var (
	seeds     = flag.Int("seeds", 100, "how many seeds the simulation runs")
	firstSeed = flag.Int("first-seed", 0, "the first of them")
)

// TestSimulation makes the same changes to a plain store and to a series of archived ones, which are
// pruned, restarted and replaced while uploads fail. What is pulled must equal the plain store.
func TestSimulation(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	if testing.Short() {
		*seeds = min(*seeds, 15)
	}
	reached := map[string]int{}
	var mu sync.Mutex
	var running errgroup.Group
	running.SetLimit(8) // A seed mostly waits for its stores' commits.
	for seed := *firstSeed; seed < *firstSeed+*seeds && !t.Failed(); seed++ {
		running.Go(func() error {
			own := map[string]int{}
			t.Run(fmt.Sprint(seed), func(t *testing.T) { simulate(t, uint64(seed), own) })
			mu.Lock()
			defer mu.Unlock()
			for what, count := range own {
				reached[what] += count
			}
			return nil
		})
	}
	_ = running.Wait()
	t.Log(reached)
	for _, what := range []string{"cut below the store's start", "cut in the archive", "lost reply", "expiry", "takeover", "overtaken"} {
		if reached[what] == 0 && *seeds >= 100 && !t.Failed() {
			t.Errorf("no seed reached %q", what)
		}
	}
}

type simulation struct {
	*rig
	random  *rand.Rand
	reached map[string]int
	story   []string

	plain, writer, copy *node
	epoch               int32
	serial              int64
	abandoned           []string // Strays of a writer that was replaced.
	expires             bool
	pulledInPart        bool // The writer began with only the last records, or those that had not expired.
}

func simulate(t *testing.T, seed uint64, reached map[string]int) {
	s := &simulation{rig: newRig(t), random: rand.New(rand.NewPCG(seed, 0)), reached: reached}
	defer func() {
		if t.Failed() {
			t.Logf("%q", s.story)
		}
	}()
	if s.config.Group, s.expires = (&Group{Fetcher: given{}}), seed%3 == 0; seed%5 == 0 {
		s.encrypt()
	}
	s.config.Retain = "source"
	s.plain, s.writer, s.copy = s.newNode(), s.newNode(), s.newNode()
	s.must(s.writer.attach())
	start := s.random.Int64N(3)
	s.both(func(n *node) { n.create(start) })
	for range 60 {
		s.step()
	}
	s.writer.flush()
	fresh := s.newNode()
	s.must(fresh.pull(""))
	s.compare(fresh)
	s.checkObjects()
	if s.pullAgain(); len(s.copy.Logs()) > 0 {
		s.compare(s.copy)
	}
	// A part of it is sound too.
	part, from := s.newNode(), s.random.Int64N(s.plain.current().LogEnd+1)
	s.must(part.pull(fmt.Sprint(from, ":", from+s.random.Int64N(30))))
	for _, log := range part.Logs() {
		part.describe(log, 0)
	}
}

func (s *simulation) tell(format string, args ...any) {
	s.story = append(s.story, fmt.Sprintf(format, args...))
}

func (s *simulation) both(change func(*node)) {
	change(s.plain)
	change(s.writer)
}

func (s *simulation) step() {
	log := s.writer.current()
	switch n := s.random.IntN(100); {
	case n < 35:
		s.produce()
	case n < 60:
		s.upload()
	case n < 68:
		s.truncate(log)
	case n < 71:
		end := log.LogEnd + 1 + s.random.Int64N(4)
		s.tell("gap to %d", end)
		s.both(func(n *node) {
			_, err := n.RestartAt(n.current().ID, end)
			s.must(err)
		})
	case n < 73:
		s.tell("new generation")
		s.both(func(n *node) { n.create(0) })
	case n < 78:
		s.serial++
		offsets := []replica.GroupOffset{{Group: fmt.Sprint("g", s.serial%2), Offset: s.serial, At: time.UnixMilli(epochOfGroups + s.serial)}}
		s.both(func(n *node) {
			s.must(n.SaveGroupOffsets(map[replica.LogID][]replica.GroupOffset{n.current().ID: offsets}))
		})
	case n < 86:
		before := log.LogStart + s.random.Int64N(log.LogEnd-log.LogStart+3)
		s.tell("prune before %d", before)
		s.must(s.writer.Prune(s.Context(), []logstore.Removal{{Log: log, Before: before, Reason: replica.ReasonRetention}}))
	case n < 89:
		s.tell("restart")
		s.must(s.writer.restart())
	case n < 93:
		s.replaceWriter()
	case (!s.expires || n < 96) && len(s.bucket.keys(".json")) > 1:
		s.pullAgain()
	case s.expires:
		s.expire(s.random.Int64N(log.LogEnd + 1))
	}
}

// pullAgain requires that the copy keeps every record, whatever the archive has expired or cut since.
func (s *simulation) pullAgain() {
	s.tell("pull")
	records := func() []string { return strings.Fields(strings.Join(convert(s.copy.Logs(), s.copy.values), " ")) }
	before, err := records(), s.copy.pull("")
	after := records()
	if lost := slices.DeleteFunc(before, func(value string) bool { return slices.Contains(after, value) }); len(lost) > 0 {
		s.Fatalf("a pull dropped %v", lost)
	}
	for _, log := range s.copy.Logs() {
		s.copy.describe(log, 0)
	}
	if err != nil && s.expires && (strings.Contains(err.Error(), "has expired what follows") || strings.Contains(err.Error(), "extended backwards")) {
		s.copy = s.newNode()
	} else {
		s.must(err)
	}
}

// Recent, so that no history is thinned.
var epochOfGroups = time.Now().UnixMilli()

func (s *simulation) produce() {
	log := s.plain.current()
	a, next := logstore.Append{CompactionGap: s.random.IntN(8) == 0}, log.LogEnd
	if len(log.Open) > 0 && s.random.IntN(8) == 0 {
		a.Undecided = []int64{log.Open[0].ProducerID}
	}
	for range 1 + s.random.IntN(8) {
		if s.serial++; s.random.IntN(10) == 0 {
			next += 2
		}
		if s.random.IntN(12) == 0 {
			s.epoch++
		}
		producer := s.random.Int64N(3)
		spec := batchtest.Data(s.epoch, next, next+s.random.Int64N(3), fmt.Sprint("v", s.serial, "@")).In(producer)
		if producer > 0 && s.random.IntN(3) == 0 {
			spec = batchtest.Marker(s.epoch, next, producer, s.random.IntN(2) == 0)
		}
		a.Batches, next = append(a.Batches, spec.Bytes()...), spec.Last+1
	}
	s.tell("produce until %d, undecided %v, gap %t", next, a.Undecided, a.CompactionGap)
	s.both(func(n *node) {
		// A gap grows only within one run, so each append is given its own.
		n.must(n.ReportLosses(func([]replica.Event) error { return nil }))
		n.append(a)
	})
}

func (s *simulation) upload() {
	s.bucket.fault = func() (before, after bool) {
		n := s.random.IntN(8)
		if n == 1 {
			s.reached["lost reply"]++
		}
		return n == 0, n == 1
	}
	_, err := s.writer.step()
	if s.bucket.fault = nil; !errors.Is(err, errOutage) {
		s.must(err)
	}
	s.tell("upload: %v, archived %d", err, s.writer.current().ArchivedOffset)
}

func (s *simulation) truncate(log replica.Log) {
	offset := max(s.plain.current().LogStart, log.LogEnd-1-s.random.Int64N(25))
	landmarks, err := s.writer.Landmarks(log)
	s.must(err)
	if offset <= log.LogStart || s.writer.values(log) == "" {
		last, ok := landmarks.UpTo(min(offset, log.LogStart)).Last()
		if !ok {
			return
		}
		offset = last.End
	}
	cut, err := s.writer.Truncate(log.ID, offset, replica.ReasonEpochDiverged)
	s.must(err)
	if cut.LogStart < log.LogStart {
		s.reached["cut below the store's start"]++
	} else if cut.LogEnd < log.ArchivedOffset {
		s.reached["cut in the archive"]++
	}
	s.tell("truncate to %d: %d", offset, cut.LogEnd)
	_, err = s.plain.Truncate(s.plain.current().ID, cut.LogEnd, replica.ReasonEpochDiverged)
	s.must(err)
	s.epoch++
	if plainEnd := s.plain.current().LogEnd; plainEnd != cut.LogEnd {
		s.SkipNow() // The log was pruned to within a hole, where only it can end.
	}
	if s.pulledInPart && !slices.Equal(s.plain.current().Open, cut.Open) {
		s.SkipNow() // A limit that docs/archive.md states: it does not know what was open where its range began.
	}
}

// replaceWriter hands the partition to another member, or to a store that was pulled.
func (s *simulation) replaceWriter() {
	s.writer.flush()
	_, strays, err := s.reader().newest(s.Context(), t0)
	s.must(err)
	s.abandoned = append(s.abandoned, convert(strays, t0.object)...)
	old := s.writer
	s.writer = s.newNode()
	offsets := []string{"", "end", "-5", "member"}[s.random.IntN(4)]
	if s.pulledInPart = offsets == "-5" || offsets == "" && s.expires; offsets == "member" {
		s.tell("takeover")
		s.reached["takeover"]++
		s.must(s.writer.attach())
		s.must(s.writer.claim())
		old.produce(s.epoch, 1, "stale")
		if _, err := old.step(); !errors.Is(err, errOvertaken) {
			s.Fatalf("the writer before got %v", err)
		}
		s.reached["overtaken"]++
	} else {
		s.tell("pull -o %s and go on", offsets)
		s.must(s.writer.pull(offsets))
		s.must(s.writer.attach())
	}
}

func (s *simulation) expire(before int64) {
	s.tell("expire before %d", before)
	log := s.writer.current()
	log.Status.SourceLogStart = before
	s.must(s.writer.SetStatus(log.ID, log.Status))
	s.must(s.writer.Sync())
	p, objects := s.writer.archiver.partition(t0), len(s.bucket.objects)
	p.mirrored = true
	if s.must(s.writer.archiver.Expire(s.Context())); len(s.bucket.objects) < objects {
		s.reached["expiry"]++
	}
}

func (s *simulation) compare(pulled *node) {
	s.Helper()
	s.must(s.plain.Sync())
	losses := func(n *node) []replica.Event {
		return slices.DeleteFunc(n.events(), func(e replica.Event) bool { return e.Kind == replica.EventPrune })
	}
	want, got := losses(s.plain), losses(pulled)
	same := func(a, b replica.Event) bool { a.ID, a.At = b.ID, b.At; return a == b }
	tails := map[string]string{"": ""}
	for _, e := range want {
		i := slices.IndexFunc(got, func(other replica.Event) bool { return same(e, other) })
		if i < 0 {
			s.Fatalf("%+v is not among the pulled events %+v", e, got)
		}
		tails[e.ID] = got[i].ID
		got = slices.Delete(got, i, i+1)
	}
	// Where only a gap was cut, a store that does not hold the batches before it cannot tell.
	if got = slices.DeleteFunc(got, func(e replica.Event) bool { return e.Kind == replica.EventTruncation }); len(got) > 0 {
		s.Fatalf("these events were made up: %+v", got)
	}
	for _, plain := range s.plain.Logs() {
		logs := pulled.Logs()
		i := slices.IndexFunc(logs, func(log replica.Log) bool {
			return log.Generation == plain.Generation && log.SetAside == tails[plain.SetAside]
		})
		if i < 0 && s.expires && plain.SetAside != "" {
			continue
		} else if i < 0 {
			s.Fatalf("%s was not pulled", plain.Identity)
		}
		log := logs[i]
		// A tail may start anywhere in the gap before its first batch.
		if !s.expires && (log.Bytes != plain.Bytes || plain.SetAside == "" && (log.LogStart != plain.LogStart || !log.Epochs.Equal(plain.Epochs))) {
			s.Fatalf("pulled %+v\nwant   %+v", log, plain)
		}
		if want, got := s.plain.describe(plain, log.LogStart), pulled.describe(log, log.LogStart); want != got {
			s.Fatalf("%s from %d: %s", log.Identity, log.LogStart, firstDifference(got, want))
		}
		for at := range s.serial + 1 {
			if at := time.UnixMilli(epochOfGroups + at + 1); !s.expires || at.UnixMilli() > epochOfGroups+s.serial {
				if want, got := s.plain.groups(plain, at), pulled.groups(log, at); want != got {
					s.Fatalf("%s has the groups %s, and should have %s", log.Identity, got, want)
				}
			}
		}
	}
}

func firstDifference(got, want string) string {
	a, b := strings.Split(got, "\n"), strings.Split(want, "\n")
	for len(a) > 1 && len(b) > 1 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	return fmt.Sprintf("got %q, want %q", a[0], b[0])
}

func (n *node) groups(log replica.Log, at time.Time) string {
	view, err := n.View()
	n.must(err)
	defer view.Close()
	offsets, err := view.GroupOffsets(log, at)
	n.must(err)
	return fmt.Sprint(offsets)
}

// checkObjects requires the archive to verify, and to hold no segment that no log uses.
func (s *simulation) checkObjects() {
	a := s.reader()
	v, err := a.Verify(s.Context(), selection.Filter{})
	s.must(err)
	for _, f := range v.Findings {
		if f.Problem != "" {
			s.Fatalf("%s: %s", f.Log, f.Problem)
		}
	}
	head, strays, err := a.head(s.Context(), t0)
	s.must(err)
	used := map[string]bool{}
	for _, l := range head.Logs {
		c, err := a.contents(s.Context(), head, l, highest{})
		s.must(err)
		for _, p := range c.pieces {
			used[t0.object(p.Name)] = true
		}
	}
	for _, name := range strays {
		used[t0.object(name)] = true // The writer's next manifest gives them up.
	}
	for _, key := range s.bucket.keys(".log") {
		if !used[key] && !slices.Contains(s.abandoned, key) {
			s.Fatalf("no log uses %s", key)
		}
	}
}
