package archive

import (
	"context"
	"slices"
	"sync/atomic"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/task"
	"replicate.example/replicate/internal/verify"
)

// segmentsAtOnce is how many are read at a time. Each is held in memory until it has been checked.
const segmentsAtOnce = 3

// Verification is what reading an archive has found.
type Verification struct {
	Logs     []replica.Log
	Findings []verify.Finding
	Unlisted []string // Segments that follow their partition's last manifest.
	Unopened int64    // Encrypted segments that were held only against their checksums, for want of an identity.
}

// Verify reads every manifest and segment of the logs that a filter takes, and keeps nothing.
func (a *Archive) Verify(ctx context.Context, filter selection.Filter) (v Verification, err error) {
	all, err := a.selectHeads(ctx, filter)
	if err != nil {
		return v, err
	}
	v.Unlisted = unlisted(all)
	heads := map[partitionKey]*manifest{}
	for _, s := range all {
		if heads[s.partitionKey] = s.head; s.damage != nil {
			id := &checkpoint.Identity{Topic: s.topic, Partition: s.partition}
			v.Findings = append(v.Findings, verify.Finding{Log: id, Result: verify.Damaged, Problem: s.damage.Error()})
		}
	}
	if v.Logs, err = filter.WithTails(logsOf(all)); err != nil && len(v.Findings) == 0 {
		return v, err
	}
	var unopened atomic.Int64
	found := make([][]verify.Finding, len(v.Logs))
	err = task.EachIndexed(ctx, v.Logs, segmentsAtOnce, func(ctx context.Context, i int, log replica.Log) (err error) {
		found[i], err = a.verifyLog(ctx, heads[partitionKey{log.Topic, log.Partition}], log, &unopened)
		return err
	})
	v.Findings, v.Unopened = append(v.Findings, slices.Concat(found...)...), unopened.Load()
	return v, err
}

func (a *Archive) verifyLog(ctx context.Context, head *manifest, log replica.Log, unopened *atomic.Int64) (found []verify.Finding, err error) {
	report := func(result verify.Result, from, to int64, problem string) {
		found = append(found, verify.Finding{Log: &log.Identity, Result: result, StartOffset: from, EndOffset: to, Problem: problem})
	}
	c, err := a.contents(ctx, head, head.log(log.Generation, log.SetAside), highest{})
	if err != nil {
		return nil, err
	}
	for _, p := range c.pieces {
		if p.encrypted() && len(a.Identities) == 0 {
			unopened.Add(1)
			_, err = a.download(ctx, head.key(), c, p)
		} else {
			_, err = a.batches(ctx, head.key(), c, p)
		}
		if isDamage(err) {
			report(verify.Damaged, p.from, p.to, err.Error())
		} else if err != nil {
			return nil, err
		}
	}
	if len(found) == 0 && c.damage != nil {
		report(verify.Damaged, log.LogStart, log.LogEnd, c.damage.Error()+"; it listed no records of this log")
	} else if len(found) == 0 {
		report(verify.OK, log.LogStart, log.LogEnd, "")
	}
	return found, nil
}
