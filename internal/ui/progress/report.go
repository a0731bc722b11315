package progress

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/ui/units"
)

// Sample is a job's state at one moment.
type Sample struct {
	Bytes      int64
	Done, Left int64 // In offsets.
	Partitions int   // 0 while there is nothing to tell.
	Troubled   int
}

// OfMirror sums up a mirror's partitions.
func OfMirror(partitions []follower.Progress) Sample {
	s := Sample{Partitions: len(partitions)}
	for _, p := range partitions {
		end := max(p.From, p.Log.LogEnd)
		s.Bytes, s.Done, s.Left = s.Bytes+p.Bytes, s.Done+end-p.From, s.Left+max(0, p.Target-end)
		if p.Error != "" {
			s.Troubled++
		}
	}
	return s
}

type timedSample struct {
	Sample
	at time.Time
}

// pace is the rate and the time left, judged by two samples. The time is negative if it cannot be told.
func pace(old, now timedSample) (bytesPerSecond int64, left time.Duration) {
	seconds := now.at.Sub(old.at).Seconds()
	if seconds <= 0 {
		return 0, -1
	}
	gained := now.Done - old.Done
	if old.Left > 0 {
		gained = min(gained, old.Left-now.Left) // Producers may be adding to the job.
	}
	if left = -1; gained > 0 {
		left = time.Duration(min(float64(now.Left)/float64(gained)*seconds, 1e9) * float64(time.Second)).Round(time.Second)
	}
	return int64(float64(now.Bytes-old.Bytes) / seconds), left
}

func describe(old, now timedSample) string {
	if now.Partitions == 0 {
		return "connecting"
	}
	rate, left := pace(old, now)
	text := fmt.Sprintf("%s at %s/s, ", units.Size(now.Bytes), units.Size(rate))
	if now.Troubled > 0 {
		text = fmt.Sprintf("%d of %d partitions in trouble, ", now.Troubled, now.Partitions) + text
	}
	switch {
	case now.Left == 0 && now.Troubled > 0:
		return text + "lag unknown"
	case now.Left == 0:
		return text + "caught up"
	case left < 0:
		return text + fmt.Sprintf("%d offsets behind", now.Left)
	}
	return text + fmt.Sprintf("%d%%, %d offsets and %s left", 100*now.Done/(now.Done+now.Left), now.Left, left)
}

// Report shows samples until the returned function is called.
func Report(line *Line, logger *slog.Logger, sample func() Sample) (stop func()) {
	interval, window := 10*time.Second, 1
	if line.terminal {
		interval, window = 250*time.Millisecond, 20
	}
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		history, logged := []timedSample{{at: time.Now()}}, time.Time{}
		for {
			select {
			case <-quit:
				line.show("")
				return
			case <-ticker.C:
			}
			old, now := history[0], timedSample{sample(), time.Now()}
			history = append(history[max(0, len(history)+1-window):], now)
			if line.terminal {
				line.show(describe(old, now))
			} else if now.Left > 0 && now.Done > old.Done || now.at.Sub(logged) >= time.Minute {
				logged = now.at
				logSample(logger, old, now)
			}
		}
	}()
	return func() {
		close(quit)
		<-done
	}
}

func logSample(logger *slog.Logger, old, now timedSample) {
	rate, left := pace(old, now)
	attributes := []slog.Attr{
		slog.Int("partitions", now.Partitions), slog.Int("in_trouble", now.Troubled), slog.String("copied", units.Size(now.Bytes)),
		slog.String("rate", units.Size(rate)+"/s"),
	}
	if now.Troubled == 0 && now.Partitions > 0 || now.Left > 0 {
		attributes = append(attributes, slog.Int64("offsets_left", now.Left))
	}
	if now.Left > 0 && left >= 0 {
		attributes = append(attributes, slog.String("time_left", left.String()))
	}
	logger.LogAttrs(context.Background(), slog.LevelInfo, "progress", attributes...)
}
