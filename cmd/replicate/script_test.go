package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"replicate": main}) }

// TestScripts runs testdata/*.txtar. Besides testscript's own commands they have:
//
//	cluster TOPIC:PARTITIONS...        start a kfake cluster at $BROKER, in place of any other
//	produce TOPIC PARTITION VALUE...   $TIME is the first one's timestamp; a quoted value has Go's escapes
//	expire TOPIC OFFSET                delete partition 0's records before the offset
//	exits CODE ARG...                  run replicate, and require that exit code
//	until REGEXP ARG...                run replicate until its output matches
//	damage DIR TEXT                    change the table that holds the text
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Values[clusterKey{}] = new(scriptCluster)
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"cluster": startCluster, "produce": produce, "expire": expire, "exits": exits, "until": until, "damage": damage,
		},
	})
}

type clusterKey struct{}

type scriptCluster struct{ client *kgo.Client }

func clusterOf(ts *testscript.TestScript) *scriptCluster {
	return ts.Value(clusterKey{}).(*scriptCluster)
}

func number(ts *testscript.TestScript, text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	ts.Check(err)
	return n
}

func startCluster(ts *testscript.TestScript, _ bool, args []string) {
	options := []kfake.Opt{kfake.NumBrokers(1), kfake.ClusterID(fmt.Sprint("cluster", ts.Getenv("BROKER")))}
	for _, arg := range args {
		topic, partitions, _ := strings.Cut(arg, ":")
		options = append(options, kfake.SeedTopics(int32(number(ts, partitions)), topic))
	}
	cluster, err := kfake.NewCluster(options...)
	ts.Check(err)
	ts.Defer(cluster.Close)
	ts.Setenv("BROKER", cluster.ListenAddrs()[0])
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	ts.Check(err)
	ts.Defer(client.Close)
	clusterOf(ts).client = client
}

func produce(ts *testscript.TestScript, _ bool, args []string) {
	for i, value := range args[2:] {
		if unquoted, err := strconv.Unquote(value); err == nil {
			value = unquoted
		}
		record := &kgo.Record{Topic: args[0], Partition: int32(number(ts, args[1])), Value: []byte(value)}
		if first := ts.Getenv("TIME"); first != "" {
			record.Timestamp = time.UnixMilli(number(ts, first) + int64(i))
		}
		ts.Check(clusterOf(ts).client.ProduceSync(context.Background(), record).FirstErr())
	}
}

func expire(ts *testscript.TestScript, _ bool, args []string) {
	var offsets kadm.Offsets
	offsets.AddOffset(args[0], 0, number(ts, args[1]), -1)
	result, err := kadm.NewClient(clusterOf(ts).client).DeleteRecords(context.Background(), offsets)
	ts.Check(err)
	ts.Check(result.Error())
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	if err := ts.Exec("replicate", args[1:]...); err != nil {
		exit, ok := err.(*exec.ExitError) //nolint:errorlint // Exec does not wrap it.
		if !ok {
			ts.Check(err)
		}
		code = exit.ExitCode()
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("it exited with %d", code)
	}
}

func until(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile(args[0])
	for deadline := time.Now().Add(time.Minute); ts.Exec("replicate", args[1:]...) != nil || !pattern.MatchString(ts.ReadFile("stdout")); {
		if time.Now().After(deadline) {
			ts.Fatalf("the output never matched")
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func damage(ts *testscript.TestScript, _ bool, args []string) {
	tables, _ := filepath.Glob(filepath.Join(ts.MkAbs(args[0]), "db", "*.sst"))
	for _, table := range tables {
		if contents := ts.ReadFile(table); strings.Contains(contents, args[1]) {
			ts.Check(os.WriteFile(table, []byte(strings.Replace(contents, args[1], strings.ToUpper(args[1]), 1)), 0o600))
			return
		}
	}
	ts.Fatalf("no table holds that text")
}
