// Package dump writes a store's records and batches in the formats of the dump command.
package dump

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/output"
)

// Options say what to write, and how. With no format chosen, each value is written on a line.
type Options struct {
	Range     selection.Range
	Isolation replica.Isolation
	Limit     int64 // Records, or with Batches or Raw batches, over all logs. 0 for no limit.

	Format  string // For franz-go's record formatter.
	JSON    bool
	Batches bool // May go with JSON.
	Raw     bool
}

// Dumper writes logs, one after another.
type Dumper struct {
	options          Options
	out              *bufio.Writer
	behind           writeBehind
	notes            io.Writer
	record           func(replica.Log, replica.Record) error
	batch            func(replica.Log, replica.Batch) error
	written          int64
	damaged, refused int
}

const bufferSize = 512 << 10

// New checks the options. Remarks, such as a gap that was crossed, go to notes.
func New(out, notes io.Writer, options Options) (d *Dumper, err error) {
	d = &Dumper{options: options, behind: writeBehind{out: out}, notes: notes}
	d.out = bufio.NewWriterSize(&d.behind, bufferSize)
	terminal := output.IsTerminal(out)
	switch {
	case options.Raw && (options.JSON || options.Batches), options.Format != "" && (options.JSON || options.Batches || options.Raw):
		return nil, errors.New("choose one of -f, --json, --batches and --raw; only --batches and --json go together")
	case options.Raw && terminal:
		return nil, errors.New("--raw writes binary data: send it to a file or a pipe")
	case options.Raw:
		d.batch = func(_ replica.Log, b replica.Batch) error {
			_, err := d.out.Write(b.Data)
			return err
		}
	case options.Batches:
		d.batch = batchHeaders(d.out, options.JSON, terminal)
	case options.JSON:
		d.record = jsonRecords(d.out, terminal)
	case options.Format != "":
		d.record, err = formattedRecords(d.out, options.Format, terminal)
	default:
		d.record = values(d.out, terminal)
	}
	if d.batch != nil {
		d.options.Isolation = replica.ReadUncommitted
	}
	return d, err
}

// Write dumps the logs. It writes all that is readable before it fails for what is damaged.
func (d *Dumper) Write(ctx context.Context, view logread.Reader, logs []replica.Log) error {
	for _, log := range logs {
		if d.full() {
			break
		}
		if err := d.writeLog(ctx, view, log); err != nil {
			_ = d.flush()
			return err
		}
	}
	switch err := d.flush(); {
	case err != nil:
		return err
	case d.damaged > 0:
		return errors.New("damaged records were left out: run replicate verify --repair")
	case d.refused > 0:
		return errors.New("batches that cannot be decoded were left out: --raw writes them as they are")
	}
	return nil
}

func (d *Dumper) flush() error { return cmp.Or(d.out.Flush(), d.behind.wait()) }

func (d *Dumper) full() bool { return d.options.Limit > 0 && d.written >= d.options.Limit }

func (d *Dumper) note(text string) {
	_ = d.flush() // On a terminal the note belongs between the records. The last flush reports any error.
	fmt.Fprintf(d.notes, "replicate: %s\n", output.Escape(text))
}

func (d *Dumper) writeLog(ctx context.Context, view logread.Reader, log replica.Log) error {
	from, to, err := d.options.Range.Resolve(view, log, d.options.Isolation)
	if err != nil {
		return err
	}
	if d.options.Range.Outside(log) {
		d.note(fmt.Sprintf("%s starts at offset %d and ends before %d", log.Identity, log.LogStart, log.LogEnd))
	}
	end := to
	if d.options.Isolation == replica.ReadCommitted {
		end = min(to, log.LastStableOffset())
	}
	gaps, err := view.Gaps(log, from, end)
	if err != nil {
		return err
	}
	reach := func(offset int64) {
		for ; len(gaps) > 0 && gaps[0].StartOffset <= offset; gaps = gaps[1:] {
			g := gaps[0]
			d.note(fmt.Sprintf("%s has a gap from offset %d to %d (%s)", log.Identity, g.StartOffset, g.EndOffset-1, g.Reason))
		}
	}
	if d.batch != nil {
		err = each(ctx, d, view.Batches(log, from, to), func(b replica.Batch) error {
			reach(b.StartOffset)
			return d.batch(log, b)
		})
	} else {
		err = each(ctx, d, logread.Records(view, log, from, to, d.options.Isolation), func(r replica.Record) error {
			reach(r.Offset)
			return d.record(log, r)
		})
	}
	if err != nil || d.full() {
		return err
	}
	if reach(end); end < to {
		d.note(fmt.Sprintf("%s: stopped at the last stable offset %d, where a transaction is still open; --isolation-level read_uncommitted reads on to %d",
			log.Identity, end, to))
	}
	return nil
}

func each[T any](ctx context.Context, d *Dumper, items iter.Seq2[T, error], write func(T) error) error {
	var damage *replica.DamageError
	report := func() {
		if damage != nil {
			d.note(damage.Error())
			d.damaged, damage = d.damaged+1, nil
		}
	}
	defer report()
	for item, err := range items {
		if next, ok := errors.AsType[*replica.DamageError](err); ok {
			if damage != nil && damage.Cause.Error() == next.Cause.Error() {
				damage.EndOffset = next.EndOffset
			} else {
				report()
				damage = next
			}
			continue
		}
		report()
		if errors.Is(err, batch.ErrTooLarge) || errors.Is(err, batch.ErrCorrupt) {
			d.note(err.Error())
			d.refused++
			continue
		}
		if err == nil {
			err = write(item)
		}
		if d.written++; err == nil && d.written%64 == 0 {
			err = ctx.Err()
		}
		if err != nil || d.full() {
			return err
		}
	}
	return nil
}
