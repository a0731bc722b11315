package verify_test

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"testing"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/fakecluster"
	"replicate.example/replicate/internal/verify"
	"replicate.example/replicate/internal/verify/verifytest"
)

// newBackup returns a backup of the offsets 0 to 7, in two tables of four offsets each.
func newBackup(t *testing.T) *verifytest.Backup {
	backup := verifytest.New(t, fakecluster.V3_9, "delete")
	for range 2 {
		backup.Produce(2)
		backup.Copy()
	}
	return backup
}

func check(t *testing.T, backup *verifytest.Backup, source verify.Source, want string) []verify.Finding {
	t.Helper()
	reader, log := backup.Read()
	findings, err := verify.Check(t.Context(), reader, []replica.Log{log}, source)
	if got := verifytest.Describe(findings); got != want || err != nil {
		t.Fatalf("the check gives %q, %v; want %q", got, err, want)
	}
	return findings
}

func TestASoundLogIsOneFinding(t *testing.T) {
	backup := newBackup(t)
	check(t, backup, nil, "ok 0-8")

	findings := check(t, backup, backup.Source.Connect(), "ok 0-8")
	if problems := verify.Problems(findings); problems != nil {
		t.Errorf("a sound log has %v", problems)
	}
}

func TestDamageIsFoundWithItsOffsets(t *testing.T) {
	backup := newBackup(t)
	backup.Damage(backup.Leader.Batches[0])

	findings := check(t, backup, nil, "damaged 0-4")
	problems := verify.Problems(findings)
	if !problems.Damaged || !strings.HasPrefix(problems.Error(), "1 problem, the first: orders-0, offsets 0 to 3: ") {
		t.Errorf("the problems are %+v: %[1]v", problems)
	}
}

func TestDamageIsNotAlsoADifference(t *testing.T) {
	backup := newBackup(t)
	backup.Damage(backup.Leader.Batches[0])
	backup.Leader.Lose(1)

	check(t, backup, backup.Source.Connect(), "damaged 0-4, differs 6-8")
}

func TestADifferenceAloneIsNoDamage(t *testing.T) {
	backup := newBackup(t)
	backup.Leader.Lose(1)

	problems := verify.Problems(check(t, backup, backup.Source.Connect(), "differs 6-8"))
	const want = "1 problem, the first: orders-0, offsets 6 to 7: the leader's log ends before them"
	if problems.Damaged || problems.Error() != want {
		t.Errorf("the problems are %+v: %[1]v", problems)
	}
}

// badIndex is a Reader whose index fails its check.
type badIndex struct {
	logread.Reader
	err error
}

func (b badIndex) VerifyIndex() error { return b.err }

func TestADamagedIndexDoesNotEndTheCheck(t *testing.T) {
	reader, log := newBackup(t).Read()
	damage := &replica.IndexDamageError{Cause: errors.New("the index is damaged")}

	findings, err := verify.Check(t.Context(), badIndex{Reader: reader, err: damage}, []replica.Log{log}, nil)
	if got := verifytest.Describe(findings); got != "damaged 0-0, ok 0-8" || err != nil || findings[0].Log != nil {
		t.Fatalf("the check gives %+v, %v", findings, err)
	}
	if got := verify.Problems(findings).Error(); got != "1 problem, the first: the index is damaged" {
		t.Errorf("the problems are %q", got)
	}
}

func TestAnUnfinishedCheckHasNoFindings(t *testing.T) {
	backup := newBackup(t)
	reader, log := backup.Read()
	logs := []replica.Log{log}

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if findings, err := verify.Check(cancelled, reader, logs, nil); findings != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled check gives %+v, %v", findings, err)
	}

	unreadable := badIndex{Reader: reader, err: fs.ErrPermission}
	if findings, err := verify.Check(t.Context(), unreadable, logs, nil); findings != nil || !errors.Is(err, unreadable.err) {
		t.Errorf("a check of an index that may not be read gives %+v, %v", findings, err)
	}

	backup.Source.DenyDescribe()
	if findings, err := verify.Check(t.Context(), reader, logs, backup.Source.Connect()); findings != nil || err == nil {
		t.Errorf("a check against a source that refuses gives %+v, %v", findings, err)
	}
}

func TestWhatARepairHasDoneIsNoProblem(t *testing.T) {
	log := &checkpoint.Identity{Topic: "orders", Generation: 1}
	findings := []verify.Finding{
		{Log: log, Result: verify.Repaired, StartOffset: 0, EndOffset: 2},
		{Log: log, Result: verify.Gap, StartOffset: 2, EndOffset: 4},
	}
	if problems := verify.Problems(findings); problems != nil {
		t.Errorf("repairs count as %v", problems)
	}

	findings = append(findings,
		verify.Finding{Log: log, Result: verify.Differs, StartOffset: 4, EndOffset: 6, Problem: "other records"},
		verify.Finding{Log: log, Result: verify.Damaged, StartOffset: 6, EndOffset: 8, Problem: "bad checksum"},
	)
	problems := verify.Problems(findings)
	if !problems.Damaged || problems.Error() != "2 problems, the first: orders-0, offsets 4 to 5: other records" {
		t.Errorf("the problems are %+v: %[1]v", problems)
	}
}
