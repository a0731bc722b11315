//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"replicate.example/replicate/internal/kafka/batch"
)

func TestWorkloadsAreAsDescribed(t *testing.T) {
	for _, c := range []struct {
		workload
		value, inLog int // Bytes a record, to within a tenth.
	}{{bulk, 1024, 1037}, {events, 180, 60}, {wide, 180, 175}} {
		var values, size, records int
		for n, unstamped := range c.pool()[:100] {
			one, err := batch.Next(stamp(nil, unstamped, timestampOf(n)))
			if err != nil || one.Check() != nil {
				t.Fatalf("%s: batch %d is not valid", c.name, n)
			}
			decoded, err := one.Records()
			if err != nil || len(decoded) != c.perBatch {
				t.Fatalf("%s: batch %d has %d records: %v", c.name, n, len(decoded), err)
			}
			for _, r := range decoded {
				if batch.Timestamp(r) != timestampOf(n) || c.json && !json.Valid(r.Value) {
					t.Fatalf("%s: batch %d holds %q at %v", c.name, n, r.Value, r.Timestamp)
				}
				values += len(r.Value)
			}
			size, records = size+len(one), records+len(decoded)
		}
		near := func(got, want int) bool { return 10*max(got-want, want-got) <= want }
		if !near(values/records, c.value) || !near(size/records, c.inLog) {
			t.Errorf("%s: values of %d bytes take %d in the log, want %d and %d", c.name, values/records, size/records, c.value, c.inLog)
		}
	}
}

func TestProxyDelaysEachWayAndLosesNothing(t *testing.T) {
	listen := func() net.Listener {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		return listener
	}
	echo, front := listen(), listen()
	go func() {
		if conn, err := echo.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}()
	go proxy(front, echo.Addr().String(), roundTrip/2)
	conn, err := net.Dial("tcp", front.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	sent := bytes.Repeat([]byte("0123456"), chunkSize)
	started := time.Now()
	go func() { _, _ = conn.Write(sent) }()
	got := make([]byte, len(sent))
	if _, err := conn.Read(got[:1]); err != nil || time.Since(started) < roundTrip {
		t.Fatalf("the first byte came back after %s: %v", time.Since(started), err)
	}
	if _, err := io.ReadFull(conn, got[1:]); err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("other bytes came back: %v", err)
	}
}

func TestDelaysRunToTheFirstCommitThatHoldsTheBatch(t *testing.T) {
	at := time.UnixMilli
	durable := timeline{partitions: [][]milestone{{{0, at(0)}, {15, at(90)}, {45, at(500)}, {45, at(900)}}}}
	got := durable.delays([][]milestone{{{15, at(100)}, {30, at(250)}, {45, at(375)}}})
	if want := []float64{0, 250, 125}; !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
	if percentile(got, 50) != 125 || percentile(got, 99) != 250 {
		t.Errorf("p50 is %v and p99 %v", percentile(got, 50), percentile(got, 99))
	}
}

func TestReportJudgesMediansAndOnlyWhatWasMeasured(t *testing.T) {
	b := bench{figures: figures{
		{"bulk", mirrorSpeed}: {900, 300, 400}, {"bulk", followerSpeed}: {300, 500}, {"bulk", plainSpeed}: {800},
		{"live", tailLatency}: {50}, {"events", mirrorSpeed}: {1},
	}}
	var out strings.Builder
	b.report(&out, time.Minute)
	_, judged, _ := strings.Cut(out.String(), "| Result |\n|---|---|---|---|---|\n")
	want := "| mirror / follower broker | bulk | 1.00 | at least 1 | met |\n" +
		"| mirror / plain file | bulk | 0.500 | at least 0.8 | **missed** |\n" +
		"| acknowledged to durable, p99 | live | 50.0 ms | under 50 ms | **missed** |\n\n"
	if !strings.HasPrefix(judged, want) || !strings.HasSuffix(judged, "more targets were not measured.\n") {
		t.Errorf("got:\n%s\nwant:\n%s", judged, want)
	}
}

func TestMistypedOptionsAreRefused(t *testing.T) {
	for _, args := range []string{"-only mirorr", "-skip x", "-only kcat -skip kcat", "-workloads bluk", "-rounds 0", "-scale -1", "-scale NaN", "bulk"} {
		if _, err := parseOptions(strings.Fields(args)); err == nil {
			t.Errorf("%s was accepted", args)
		}
	}
	o, err := parseOptions(strings.Fields("-only plain,mirror,kcat -skip kcat -- --memory 1GiB"))
	if err != nil || !slices.Equal(o.measures, []string{"mirror", "plain"}) || !slices.Equal(o.mirrorFlags, []string{"--memory", "1GiB"}) {
		t.Errorf("got %+v, %v", o, err)
	}
}
