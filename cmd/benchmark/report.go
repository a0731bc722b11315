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

// report prints, in Markdown, the conditions of the run, every figure, and the targets whose figures were measured.
func (b *bench) report(out io.Writer, took time.Duration) {
	b.printConditions(out, took)
	b.printFigures(out)
	b.printTargets(out)
}

func (b *bench) printConditions(out io.Writer, took time.Duration) {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // The call fails only on a bad pointer.
	memory := units.Size(int64(machine.Totalram) * int64(machine.Unit))
	mirrorFlags := cmp.Or(strings.Join(b.mirrorFlags, " "), "none")

	fmt.Fprintf(out, "Kafka %s on loopback, %d cores, %s of memory. Scale %g, mirror flags: %s. Measuring took %s.\n\n",
		kafkatest.DefaultVersion, runtime.NumCPU(), memory, b.scale, mirrorFlags, took.Round(time.Second))
}

func (b *bench) printFigures(out io.Writer) {
	byWorkloadThenUnit := func(x, y figure) int {
		return cmp.Or(cmp.Compare(x.workload, y.workload), cmp.Compare(x.unit, y.unit), cmp.Compare(x.name, y.name))
	}

	fmt.Fprint(out, "| Workload | Measure | Median | Runs |\n|---|---|---|---|\n")
	for _, figure := range slices.SortedFunc(maps.Keys(b.figures), byWorkloadThenUnit) {
		var runs []string
		for _, value := range b.figures[figure] {
			runs = append(runs, formatValue(value, ""))
		}
		median, _ := b.figures.median(figure.workload, figure.quantity)
		fmt.Fprintf(out, "| %s | %s | %s | %s |\n",
			figure.workload, figure.name, formatValue(median, figure.unit), strings.Join(runs, ", "))
	}
}

func (b *bench) printTargets(out io.Writer) {
	fmt.Fprint(out, "\n| Measure | Workload | Figure | Target | Result |\n|---|---|---|---|---|\n")
	unmeasured := 0
	for _, target := range targets(b.baseline != "") {
		row, measured := targetRow(target, b.figures)
		if !measured {
			unmeasured++
			continue
		}
		fmt.Fprint(out, row)
	}
	if unmeasured > 0 {
		fmt.Fprintf(out, "\n%d more targets were not measured.\n", unmeasured)
	}
}

// targetRow returns a target's line of the table, or false if a figure that the target needs was not measured.
func targetRow(t target, found figures) (row string, measured bool) {
	value, measured := found.median(t.figure.workload, t.figure.quantity)
	if !measured {
		return "", false
	}
	shown := t.figure.quantity

	if t.isRatio() {
		denominator, measured := found.median(t.against.workload, t.against.quantity)
		if !measured {
			return "", false
		}
		value /= denominator
		shown = quantity{name: t.figure.name + " / " + t.against.name}
		if t.against.workload != t.figure.workload {
			shown.name += " of " + t.against.workload
		}
	}

	result := "**missed**"
	if t.bound.holds(value, t.limit) {
		result = "met"
	}
	limit := withUnit(fmt.Sprint(t.limit), shown.unit)
	return fmt.Sprintf("| %s | %s | %s | %s %s | %s |\n",
		shown.name, t.figure.workload, formatValue(value, shown.unit), t.bound, limit, result), true
}
