//go:build linux

package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"replicate.example/replicate/internal/testing/kafkatest"
	"replicate.example/replicate/internal/ui/units"
)

type bound string

const (
	atLeast bound = "at least"
	atMost  bound = "at most"
	under   bound = "under"
)

func (b bound) holds(value, limit float64) bool {
	return b == atLeast && value >= limit || b == atMost && value <= limit || b == under && value < limit
}

// target limits a figure's median, or the ratio of its median to another's.
type target struct {
	figure
	against figure // Or the zero value.
	bound   bound
	limit   float64
}

func targets(withBaseline bool) (all []target) {
	limit := func(w workload, q quantity, b bound, limit float64) {
		all = append(all, target{figure: figure{w.name, q}, bound: b, limit: limit})
	}
	ratio := func(w workload, q, against quantity, limit float64) {
		all = append(all, target{figure{w.name, q}, figure{w.name, against}, atLeast, limit})
	}
	if withBaseline {
		for _, w := range mainWorkloads {
			ratio(w, mirrorSpeed, baselineSpeed, 0.95)
		}
	}
	ratio(bulk, mirrorSpeed, followerSpeed, 1)
	ratio(events, mirrorSpeed, followerSpeed, 1.2)
	ratio(wide, mirrorSpeed, followerSpeed, 3)
	ratio(bulk, mirrorSpeed, plainSpeed, 0.8)
	ratio(events, mirrorSpeed, plainSpeed, 0.8)
	ratio(wide, mirrorSpeed, plainSpeed, 0.6)

	limit(bulk, catchUpWrites, atMost, 1.2)
	limit(events, catchUpWrites, atMost, 1.2)
	limit(large, catchUpWrites, atMost, 1.2)
	limit(wide, catchUpWrites, atMost, 2.2)
	limit(many, catchUpWrites, atMost, 2.2)
	limit(live, followWrites, atMost, 2.2)
	limit(large, followWrites, atMost, 2.2)

	for _, w := range mainWorkloads {
		limit(w, mirrorMemory, atMost, 300)
	}
	limit(many, mirrorMemory, atMost, 400)
	// The default of 256 MiB is allowed 44 more, for the program's own pages.
	limit(bulk, mirrorMemory.with("--memory "+memorySettings[0]), atMost, 128+44)
	limit(bulk, mirrorMemory.with("--memory "+memorySettings[1]), atMost, 512+44)

	for _, q := range []quantity{mirrorSpeed, uncachedSpeed} {
		all = append(all, target{figure{large.name, q}, figure{bulk.name, q}, atLeast, 0.8})
	}
	for _, q := range []quantity{offsetsTime, restartTime, offsetSeekTime, timeSeekTime} {
		limit(large, q, under, 0.5)
	}
	limit(live, tailLatency, under, 50)
	limit(wide, idleCPU, under, 1)
	limit(wide, idleWrites, under, 1)
	ratio(bulk, delayedSpeed, mirrorSpeed, 0.5)
	for _, w := range mainWorkloads {
		ratio(w, archivedSpeed, mirrorSpeed, 0.6)
		ratio(w, rawSpeed, mirrorSpeed, 1)
		ratio(w, verifySpeed, mirrorSpeed, 1)
	}
	ratio(events, dumpSpeed, kcatSpeed, 2)
	limit(plainJSON, storeSize.with("--compression zstd"), atMost, 0.25)
	return all
}

// row is empty for a target whose figures were not measured.
func (t target) row(f figures) string {
	value, measured := f.median(t.workload, t.quantity)
	name, unit := t.name, t.unit
	if t.against != (figure{}) {
		other, also := f.median(t.against.workload, t.against.quantity)
		value, measured, name, unit = value/other, measured && also, name+" / "+t.against.name, ""
		if t.against.workload != t.workload {
			name += " of " + t.against.workload
		}
	}
	if !measured {
		return ""
	}
	result := "**missed**"
	if t.bound.holds(value, t.limit) {
		result = "met"
	}
	return fmt.Sprintf("| %s | %s | %s | %s %s | %s |\n", name, t.workload, format(value, unit), t.bound, withUnit(fmt.Sprint(t.limit), unit), result)
}

func (b *bench) report(w io.Writer, took time.Duration) {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // It fails only on a bad pointer.
	fmt.Fprintf(w, "Kafka %s on loopback, %d cores, %s of memory. Scale %g, mirror flags: %s. Measuring took %s.\n\n", kafkatest.DefaultVersion,
		runtime.NumCPU(), units.Size(int64(machine.Totalram)*int64(machine.Unit)), b.scale, cmp.Or(strings.Join(b.mirrorFlags, " "), "none"), took.Round(time.Second))

	fmt.Fprint(w, "| Workload | Measure | Median | Runs |\n|---|---|---|---|\n")
	for _, f := range slices.SortedFunc(maps.Keys(b.figures), func(x, y figure) int {
		return cmp.Or(cmp.Compare(x.workload, y.workload), cmp.Compare(x.unit, y.unit), cmp.Compare(x.name, y.name))
	}) {
		var runs []string
		for _, value := range b.figures[f] {
			runs = append(runs, format(value, ""))
		}
		median, _ := b.figures.median(f.workload, f.quantity)
		fmt.Fprintf(w, "| %s | %s | %s | %s |\n", f.workload, f.name, format(median, f.unit), strings.Join(runs, ", "))
	}

	fmt.Fprint(w, "\n| Measure | Workload | Figure | Target | Result |\n|---|---|---|---|---|\n")
	left := 0
	for _, t := range targets(b.baseline != "") {
		row := t.row(b.figures)
		if fmt.Fprint(w, row); row == "" {
			left++
		}
	}
	if left > 0 {
		fmt.Fprintf(w, "\n%d more targets were not measured.\n", left)
	}
}
