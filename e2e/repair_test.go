//go:build kafka

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/testing/clitest"
)

// largestTable returns a table of batches: the index's tables are tiny beside those.
func (r *replica) largestTable() (path string) {
	r.t.Helper()
	tables, err := filepath.Glob(filepath.Join(r.dir, "db", "*.sst"))
	must(r.t, err)
	size := int64(mebibyte / 2)
	for _, table := range tables {
		info, err := os.Stat(table)
		must(r.t, err)
		if info.Size() > size {
			path = table
			size = info.Size()
		}
	}
	if path == "" {
		r.t.Fatalf("none of %v holds batches", tables)
	}
	return path
}

func flipMiddleBit(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	data[len(data)/2] ^= 1
	return os.WriteFile(path, data, 0o600)
}

// damage is a store in which the offsets from start up to end cannot be read.
type damage struct {
	*replica
	batches    []batch.Batch // The source's batches, one for each offset.
	start, end int64
}

func newDamage(t *testing.T, harm func(path string) error) damage {
	source := newTopic(t, oneBroker.get(t), nil)
	source.writeBulk(12)
	r := newReplica(source)
	r.once(exitOK, "-X", "replica.fetch.max.bytes=3000000")
	source.writeBulk(1) // So that something sound follows any damage.
	r.once(exitOK)
	must(t, harm(r.largestTable()))

	findings := clitest.Lines[finding](t, r.run(exitFinding, "verify", "--json").Stdout)
	if len(findings) != 1 || findings[0].Result != "damaged" {
		t.Fatalf("verify found %+v", findings)
	}
	d := damage{replica: r, batches: source.batches(), start: findings[0].Start, end: findings[0].End}
	dump := r.run(exitError, "dump", "--raw")
	requireMentions(t, dump.Stderr, source.name+"-0", fmt.Sprint(d.start), "verify --repair")
	if dump.Stdout != string(d.without(d.start, d.end)) {
		t.Fatalf("dump does not give exactly the batches outside offsets %d to %d", d.start, d.end)
	}
	return d
}

func (d damage) without(start, end int64) []byte {
	return slices.Concat(slices.Concat(d.batches[:start], d.batches[end:])...)
}

func TestRepair(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(string) error{"damaged table": flipMiddleBit, "missing table": os.Remove} {
		t.Run(name+" and an intact source", func(t *testing.T) {
			d := newDamage(t, harm)
			requireEqual(t, "verify --repair", d.verify(exitOK, "--repair"), []finding{
				{Result: "repaired", Start: d.start, End: d.end},
				{Result: "ok", Start: 0, End: int64(len(d.batches))},
			})
			d.topic.write("after")
			d.once(exitOK)
			d.requireExact(1, 1)
			d.requireEvents()
			d.requireVerified()
		})
		t.Run(name+" and a source that has part of it", func(t *testing.T) {
			d := newDamage(t, harm)
			sourceStart := d.end - 1
			d.topic.deleteBefore(sourceStart)
			d.verify(exitOK, "--repair")
			d.requireRaw(0, d.without(d.start, sourceStart))
			d.requireEvents(event{Kind: "gap", Reason: "damage", Start: d.start, End: d.end})
			d.requireLossReportedOnce()
			d.requireVerified()
		})
	}
}
