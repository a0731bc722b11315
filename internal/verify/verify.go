// Package verify checks a store against itself and its source, and has it repaired.
package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/units"
	"replicate.example/replicate/internal/verify/source"
)

// Result says what a finding is.
type Result string

// The results.
const (
	OK       Result = "ok"
	Damaged  Result = "damaged"
	Differs  Result = "differs"
	Repaired Result = "repaired"
	Gap      Result = "gap"
)

// Finding is the result for a range of one log.
type Finding struct {
	Log                    *checkpoint.Identity // Nil for the index as a whole.
	Result                 Result
	StartOffset, EndOffset int64
	Problem                string // For Damaged and Differs.
}

// Repair mends a store from its source. Without one it gives damaged ranges up, but only if the source is gone.
func Repair(ctx context.Context, s *logstore.Store, cluster *source.Cluster, sourceGone bool) (findings []Finding, err error) {
	var refetch logstore.RefetchFunc = func(context.Context, replica.Log, int64, int64) ([]byte, bool, error) {
		if sourceGone {
			return nil, false, nil
		}
		return nil, false, errors.New("name the source with -b or -F, or give these records up with --source-gone")
	}
	if cluster != nil {
		refetch = cluster.Refetch(s)
	}
	repaired, err := s.Repair(ctx, refetch)
	for _, r := range repaired {
		result := Gap
		if r.Restored {
			result = Repaired
		}
		findings = append(findings, Finding{&r.Log, result, r.StartOffset, r.EndOffset, ""})
	}
	return findings, err
}

// Check reads the index and the logs, and compares them with the cluster unless that is nil.
func Check(ctx context.Context, view logread.Reader, logs []replica.Log, cluster *source.Cluster) (findings []Finding, err error) {
	if err := view.VerifyIndex(); err != nil {
		findings = append(findings, Finding{Result: Damaged, Problem: err.Error()})
	}
	for _, log := range logs {
		before := len(findings)
		damage, err := view.Verify(ctx, log)
		if err != nil {
			return nil, err
		}
		for _, d := range damage {
			findings = append(findings, Finding{&log.Identity, Damaged, d.StartOffset, d.EndOffset, d.Cause.Error()})
		}
		if cluster != nil {
			differences, err := cluster.Compare(ctx, view, log)
			if err != nil {
				return nil, err
			}
			for _, d := range differences {
				findings = append(findings, Finding{&log.Identity, Differs, d.StartOffset, d.EndOffset, d.Problem})
			}
		}
		if len(findings) == before {
			findings = append(findings, Finding{&log.Identity, OK, log.LogStart, log.LogEnd, ""})
		}
	}
	return findings, nil
}

// Verdict names the first problem and the next step. It is nil if there is no problem.
func Verdict(findings []Finding, onDamage string) error {
	problems := slices.DeleteFunc(slices.Clone(findings), func(f Finding) bool { return f.Problem == "" })
	if len(problems) == 0 {
		return nil
	}
	first := problems[0].Problem
	if f := problems[0]; f.Log != nil && f.EndOffset > f.StartOffset {
		first = fmt.Sprintf("%s, offsets %d to %d: %s", f.Log, f.StartOffset, f.EndOffset-1, f.Problem)
	}
	next := "The store itself is sound; docs/events.md says what a difference from the source means."
	if slices.ContainsFunc(problems, func(f Finding) bool { return f.Result == Damaged }) {
		next = onDamage
	}
	return fmt.Errorf("%s, the first: %s\n%s", units.Count(len(problems), "problem"), first, next)
}
