//go:build linux

package main

import (
	"log"
	"math"
	"slices"
	"strconv"
	"time"
)

// quantity is something that is measured on a workload.
type quantity struct{ name, unit string }

func (q quantity) with(flag string) quantity { return quantity{q.name + " with " + flag, q.unit} }

// Every speed counts the bytes in the leader's log.
var (
	logSize        = quantity{"size in the leader's log", "MiB"}
	mirrorSpeed    = quantity{"mirror", "MiB/s"}
	baselineSpeed  = quantity{"baseline", "MiB/s"}
	baselineMemory = quantity{"peak memory of baseline", "MiB"}
	baselineCPU    = quantity{"CPU time of baseline", "s"}
	followerSpeed  = quantity{"follower broker", "MiB/s"}
	plainSpeed     = quantity{"plain file", "MiB/s"}
	kcatSpeed      = quantity{"kcat", "MiB/s"}
	delayedSpeed   = quantity{"mirror with 50 ms round trips", "MiB/s"}
	uncachedSpeed  = quantity{"mirror from an uncached source", "MiB/s"}
	archivedSpeed  = quantity{"mirror with a file:// archive", "MiB/s"}
	rawSpeed       = quantity{"dump --raw", "MiB/s"}
	verifySpeed    = quantity{"verify", "MiB/s"}
	dumpSpeed      = quantity{"dump", "MiB/s"}
	producedSpeed  = quantity{"produced while following", "MiB/s"}
	mirrorMemory   = quantity{"peak memory", "MiB"}
	mirrorCPU      = quantity{"CPU time of mirror", "s"}
	catchUpWrites  = quantity{"bytes written per byte, catching up", ""}
	followWrites   = quantity{"bytes written per byte, following", ""}
	storeSize      = quantity{"bytes on disk per byte", ""}
	medianLatency  = quantity{"acknowledged to durable, p50", "ms"}
	tailLatency    = quantity{"acknowledged to durable, p99", "ms"}
	idleCPU        = quantity{"idle CPU", "% of a core"}
	idleWrites     = quantity{"idle writes", "MiB a minute"}
	offsetsTime    = quantity{"offsets", "s"}
	restartTime    = quantity{"restart", "s"}
	offsetSeekTime = quantity{"seek by offset", "s"}
	timeSeekTime   = quantity{"seek by time", "s"}
)

type figure struct {
	workload string
	quantity
}

// figures holds every run's value.
type figures map[figure][]float64

func (f figures) add(workload string, q quantity, value float64) {
	log.Printf("%s: %s: %s", workload, q.name, format(value, q.unit))
	f[figure{workload, q}] = append(f[figure{workload, q}], value)
}

func (f figures) median(workload string, q quantity) (value float64, measured bool) {
	runs := slices.Sorted(slices.Values(f[figure{workload, q}]))
	if len(runs) == 0 {
		return 0, false
	}
	return (runs[len(runs)/2] + runs[(len(runs)-1)/2]) / 2, true
}

// percentile goes by nearest rank.
func percentile(values []float64, percent int) float64 {
	return slices.Sorted(slices.Values(values))[(len(values)*percent+99)/100-1]
}

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

func speed(bytes int64, took time.Duration) float64 { return mebibytes(bytes) / took.Seconds() }

// format keeps three digits, and no more than three decimals.
func format(value float64, unit string) string {
	decimals := min(3, max(0, 2-math.Floor(math.Log10(value))))
	return withUnit(strconv.FormatFloat(value, 'f', int(decimals), 64), unit)
}

func withUnit(number, unit string) string {
	if unit == "" || unit[0] == '%' {
		return number + unit
	}
	return number + " " + unit
}
