//go:build kafka

package serve

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/testing/batchtest"
	"replicate.example/replicate/internal/testing/clitest"
	"replicate.example/replicate/internal/testing/kafkatest"
	"replicate.example/replicate/store"
)

// scene is one real broker with the topic orders, and a server over a copy of it.
type scene struct {
	*kafkatest.Secured
	source, served, dir string
	started             time.Time // The timestamp of the first record.
}

// What fill leaves to read.
const committed, uncommitted = 50, 51

// fill gives partition 0 a log start inside a batch, every codec and interleaved transactions, and
// partition 1 the records that tools get wrong. Partition 2 stays empty.
func fill(s source, started time.Time) {
	for i, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		var records []*kgo.Record
		for n := 8 * i; n < 8*i+8; n++ {
			records = append(records, &kgo.Record{Value: fmt.Append(nil, strings.Repeat("v", 40), n), Timestamp: started.Add(time.Duration(n) * time.Second)})
		}
		s.send(s.producer(kgo.ProducerBatchCompression(codec), kgo.ProducerLinger(time.Second)), records...)
	}
	a, b := s.producer(kgo.TransactionalID("a")), s.producer(kgo.TransactionalID("b"))
	s.begin(a, "aborted")
	s.begin(b, "committed")
	s.end(a, kgo.TryAbort)
	s.begin(a, "committed after an abort")
	s.end(b, kgo.TryCommit)
	s.end(a, kgo.TryCommit)

	awkward := []*kgo.Record{
		{Partition: 1, Timestamp: time.UnixMilli(0), Headers: []kgo.RecordHeader{{Key: "a", Value: []byte("1")}, {Key: "a", Value: []byte{}}, {Key: "b"}}},
		{Partition: 1, Timestamp: started, Value: []byte("back in time")},
	}
	fields := [][]byte{nil, {}, {0xff, 0, 0x80}}
	for i := range 9 {
		awkward = append(awkward, &kgo.Record{Partition: 1, Key: fields[i/3], Value: fields[i%3]})
	}
	s.send(s.producer(), awkward...)
	deleted, err := s.admin.DeleteRecords(s.tb.Context(), s.at(3))
	must(s.tb, errors.Join(err, deleted.Error()))
}

func TestWithRealClients(t *testing.T) {
	broker := kafkatest.StartSecured(t, kafkatest.SecuredOptions{Readable: []string{"orders"}})
	s := scene{Secured: broker, source: broker.Addr(1), started: time.Now().Add(-time.Hour)}
	orders := newSource(t, broker.Cluster, "orders", 3, map[string]string{"retention.ms": "-1"})
	fill(orders, s.started)
	orders.commit("billing", 30, 9)
	s.dir = mirrorOnce(t, s.source, "-t", "orders")
	const billing = "billing:orders-0=30 billing:orders-1=9"
	same(t, "saved groups", savedGroups(t, s.dir), billing)
	var server *clitest.Process
	s.served, server = serving(t, "serve", "-d", s.dir, "--listen", anyPort)

	t.Run("a second mirror", s.secondMirror)
	t.Run("franz-go", s.franzGo)
	t.Run("kcat", s.kcat)
	t.Run("Java", s.java)
	t.Run("lost markers", s.lostMarkers)
	t.Run("writes", s.writes)
	t.Run("TLS and SCRAM", s.secured)
	t.Run("a live copy", s.live)
	t.Run("groups at a time", s.groupsAtATime)
	t.Run("no permission for groups", s.noPermission)

	if result := server.Signal(syscall.SIGTERM); result.Code != 0 || strings.Contains(result.Stderr, "ERROR") {
		t.Errorf("serve exited with %d:\n%s", result.Code, result.Stderr)
	}
	same(t, "saved groups after serving", savedGroups(t, s.dir), billing)
}

func (s scene) secondMirror(t *testing.T) {
	dir := mirrorOnce(t, s.served, "-t", "orders")
	for partition := range int32(3) {
		segments, err := s.Segments(1, "orders", partition)
		must(t, err)
		same(t, "bytes", clitest.Run(t, 0, "dump", "-d", dir, "--raw", "-t", "orders", "-p", fmt.Sprint(partition)).Stdout, string(segments))
	}
	for _, command := range []string{"dump", "epochs"} {
		same(t, command, clitest.Run(t, 0, command, "-d", dir, "--json").Stdout, clitest.Run(t, 0, command, "-d", s.dir, "--json").Stdout)
	}
	same(t, "groups", savedGroups(t, dir), savedGroups(t, s.dir))
	topic := func(dir string) string {
		view, err := store.OpenView(dir)
		must(t, err)
		defer view.Close()
		logs, err := view.Logs()
		must(t, err)
		saved, err := view.Topic(logs[0].Identity)
		must(t, err)
		return fmt.Sprint(logs[0].ClusterID, saved)
	}
	same(t, "ids and configuration", topic(dir), topic(s.dir))
	clitest.Run(t, 0, "mirror", "--once", "-d", dir, "-b", s.served, "-t", "orders")
	clitest.Run(t, 0, "verify", "--source", "-d", dir, "-b", s.source)
}

func (s scene) franzGo(t *testing.T) {
	for count, options := range map[int][]kgo.Opt{
		uncommitted: nil,
		committed:   {kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.ConsumerGroup("franz")},
	} {
		read := func(address string) (text string) {
			for _, r := range poll(t, newClient(t, address, append(options, kgo.ConsumeTopics("orders"))...), count) {
				text += fmt.Sprintf("Partition:%d %d %d %d %v %#v %#v %#v\n", r.Partition, r.Offset, r.LeaderEpoch, r.Timestamp.UnixMilli(), r.Attrs, r.Key, r.Value, r.Headers)
			}
			return sorted(text)
		}
		same(t, fmt.Sprint(count, " records"), read(s.served), read(s.source))
	}
}

func (s scene) kcat(t *testing.T) {
	stamp := func(second int) string {
		return fmt.Sprint(s.started.Add(time.Duration(second) * time.Second).UnixMilli())
	}
	for count, args := range map[int][]string{
		committed:   {"-C", "-t", "orders"},
		uncommitted: {"-C", "-t", "orders", "-X", "isolation.level=read_uncommitted"},
		21:          {"-C", "-t", "orders", "-p", "0", "-o", "s@" + stamp(21)},
		14:          {"-X", "auto.offset.reset=earliest", "-G", "billing", "orders"},
	} {
		want := kcat(t, s.source, args...)
		same(t, fmt.Sprint("lines from the source with ", args), fmt.Sprint(strings.Count(want, "\n")), fmt.Sprint(count))
		same(t, fmt.Sprint(args), kcat(t, s.served, args...), want)
	}

	// Each end of the selection lies inside a compressed batch.
	want := kcat(t, s.source, "-C", "-t", "orders", "-p", "0", "-o", "10", "-c", "25")
	address, _ := serving(t, "serve", "-d", s.dir, "--listen", anyPort, "-p", "0", "-o", "10", "--until", stamp(35))
	same(t, "a selection", kcat(t, address, "-C", "-t", "orders"), want)
	same(t, "a selection, to Java", s.console(t, address, 25), s.console(t, s.served, 25, "--partition", "0", "--offset", "10"))
}

// console runs Kafka's console consumer, which subscribes unless it is given a partition.
func (s scene) console(t *testing.T, address string, count int, args ...string) string {
	t.Helper()
	if !strings.Contains(strings.Join(args, " "), "--offset") {
		args = append(args, "--from-beginning")
	}
	for _, field := range []string{"partition", "offset", "epoch", "timestamp", "headers", "key"} {
		args = append(args, "--formatter-property", "print."+field+"=true")
	}
	text := output(t, s.Tool("console-consumer", append(args, "--bootstrap-server", address, "--topic", "orders", "--max-messages", strconv.Itoa(count))...))
	same(t, "lines", fmt.Sprint(strings.Count(text, "Offset:")), fmt.Sprint(count))
	return text
}

func (s scene) java(t *testing.T) {
	args := []string{"--isolation-level", "read_committed"}
	same(t, "records", s.console(t, s.served, committed, args...), s.console(t, s.source, committed, args...))

	address, _ := serving(t, "serve", "-d", s.dir, "--listen", anyPort)
	if resumed := s.console(t, address, 15, "--group", "billing"); !strings.Contains(resumed, "Offset:30\t") || strings.Contains(resumed, "Offset:29\t") {
		t.Errorf("the group did not start from its saved offset:\n%s", resumed)
	}
	described := output(t, s.Tool("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", "--bootstrap-server", address, "--describe", "--group", "billing"))
	if !strings.Contains(strings.Join(strings.Fields(described), " "), "billing orders 1 11 11 0") {
		t.Errorf("the group is described as:\n%s", described)
	}
}

// lostMarkers serves what no broker has: transactions that never end, a gap, and an end inside a hole.
func (s scene) lostMarkers(t *testing.T) {
	dir, data, marker := t.TempDir(), batchtest.Data, batchtest.Marker
	copied, err := store.Open(dir, store.Options{})
	must(t, err)
	log, err := copied.Create(store.LogSpec{Identity: checkpoint.Identity{Topic: "orders", Generation: 1}})
	must(t, err)
	_, err = copied.Append(log.ID, store.Append{Batches: batchtest.Join(data(0, 0, 0, "undecided").In(1), data(0, 1, 1, "shown"))})
	must(t, err)
	_, err = copied.RestartAt(log.ID, 6)
	must(t, err)
	_, err = copied.Append(log.ID, store.Append{Batches: batchtest.Join(
		data(1, 5, 6, "shown").In(1), data(1, 7, 7, "unfinished").In(2), marker(1, 8, 1, true), data(1, 9, 9, "shown"), marker(1, 20, 2, true),
	)})
	must(t, errors.Join(err, copied.Close()))

	address, _ := serving(t, "serve", "-d", dir, "--listen", anyPort, "-o", "0:15")
	same(t, "kcat", kcat(t, address, "-C", "-t", "orders", "-f", "%s "), "shown1 shown6 shown9 ")
	values := regexp.MustCompile(`(?m)\w+$`).FindAllString(s.console(t, address, 3, "--isolation-level", "read_committed"), -1)
	same(t, "Java", fmt.Sprint(values), "[shown1 shown6 shown9]")
}

func (s scene) writes(t *testing.T) {
	for phrase, command := range map[string]*exec.Cmd{
		"Policy violation": exec.Command("kcat", "-P", "-b", s.served, "-t", "orders"),
		"read-only copy":   s.Tool("console-producer", "--bootstrap-server", s.served, "--topic", "orders", "--sync"),
	} {
		command.Stdin = strings.NewReader("value\n")
		if _, stderr, err := finish(t, command); err == nil || !strings.Contains(stderr, phrase) {
			t.Errorf("%s ended with %v, and without %q in:\n%s", command.Path, err, phrase, stderr)
		}
	}
}

func (s scene) secured(t *testing.T) {
	certificate, reader, ca := s.Authority.Issue("replay", "127.0.0.1"), s.Authority.Issue("reader"), file(t, s.Authority.PEM())
	serve := []string{"serve", "-d", s.dir, "--listen", anyPort, "--tls-cert", file(t, certificate.PEM()), "--tls-key", file(t, certificate.KeyPEM())}
	want := kcat(t, s.served, "-C", "-t", "orders")

	address, server := serving(t, append(serve, "--scram-users", file(t, "ann=open-sesame\n"))...)
	signIn := "security.protocol=SASL_SSL\nssl.ca.location=" + ca + "\nsasl.mechanisms=SCRAM-SHA-512\nsasl.username=ann\nsasl.password="
	same(t, "kcat with SCRAM", kcat(t, address, "-F", file(t, signIn+"open-sesame\n"), "-C", "-t", "orders"), want)
	if _, stderr, _ := finish(t, exec.Command("kcat", "-b", address, "-F", file(t, signIn+"guess\n"), "-C", "-t", "orders")); !strings.Contains(stderr, "wrong user name or password") {
		t.Errorf("with a wrong password, kcat says:\n%s", stderr)
	}
	s.console(t, address, uncommitted, "--command-config", file(t, "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-256\n"+
		"ssl.truststore.type=PEM\nssl.truststore.location="+ca+"\n"+
		`sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="ann" password="open-sesame";`))
	if log := server.Log(); strings.Contains(log, "sesame") || strings.Contains(log, "guess") {
		t.Errorf("a password is in the log:\n%s", log)
	}

	address, _ = serving(t, append(serve, "--tls-client-ca", ca)...)
	same(t, "kcat with a certificate", kcat(t, address, "-X", "security.protocol=SSL", "-X", "ssl.ca.location="+ca, "-C", "-t", "orders",
		"-X", "ssl.certificate.location="+file(t, reader.PEM()), "-X", "ssl.key.location="+file(t, reader.KeyPEM())), want)
}

func (s scene) live(t *testing.T) {
	topic, dir := newSource(t, s.Cluster, "live", 1, nil), t.TempDir()
	plain, slow := topic.producer(), topic.producer(kgo.TransactionalID("slow"))
	topic.send(plain, kgo.StringRecord("first"))
	topic.commit("watcher", 1)
	address, mirror := serving(t, "mirror", "-d", dir, "-b", s.source, "-t", "live", "--serve", anyPort)
	clitest.Await(t, "the group is saved", func() bool { return savedGroups(t, dir) == "watcher:live-0=1" })
	everything := newClient(t, address, kgo.ConsumeTopics("live"))
	poll(t, everything, 1)
	topic.begin(slow, "open")
	topic.send(plain, kgo.StringRecord("behind"))
	same(t, "the newest record", string(poll(t, everything, 2)[1].Value), "behind")

	values := func(address string) string { return kcat(t, address, "-C", "-t", "live", "-f", "%o %s\n") }
	same(t, "live, with a transaction open", values(address), "0 first\n")
	atRest, server := serving(t, "serve", "-d", dir, "--listen", anyPort)
	same(t, "at rest", values(atRest), "0 first\n2 behind\n")
	if !strings.Contains(server.Log(), "counts as aborted") {
		t.Errorf("the open transaction is not reported:\n%s", server.Log())
	}
	topic.end(slow, kgo.TryCommit)
	clitest.Await(t, "the commit shows", func() bool { return values(address) == "0 first\n1 open\n2 behind\n" })
	if result := mirror.Signal(syscall.SIGTERM); result.Code != 0 {
		t.Errorf("mirror exited with %d:\n%s", result.Code, result.Stderr)
	}
}

func (s scene) groupsAtATime(t *testing.T) {
	topic := newSource(t, s.Cluster, "audited", 1, nil)
	topic.commit("auditor", 1)
	dir := mirrorOnce(t, s.source, "-t", "audited")
	first := clitest.JSON[struct{ At time.Time }](t, "groups", "-d", dir)[0].At
	topic.commit("auditor", 2)
	topic.commit("late\x1b[2J", 3)
	clitest.Run(t, 0, "mirror", "--once", "-d", dir, "-b", s.source, "-t", "audited")

	same(t, "latest", savedGroups(t, dir, "-g", "auditor"), "auditor:audited-0=2")
	same(t, "at the first run", savedGroups(t, dir, "--at", first.Format(time.RFC3339Nano)), "auditor:audited-0=1")
	same(t, "before it", savedGroups(t, dir, "--at", fmt.Sprint(first.UnixMilli()-1)), "")
	clitest.Run(t, 1, "groups", "-d", dir, "-g", "nobody")
	if table := clitest.Run(t, 0, "groups", "-d", dir).Stdout; !strings.Contains(table, `late\x1b[2J`) {
		t.Errorf("the name is not escaped in %q", table)
	}
}

func (s scene) noPermission(t *testing.T) {
	dir := t.TempDir()
	log := clitest.Run(t, 0, "mirror", "--once", "-d", dir, "-t", "orders", "-b", s.ListenerAddr(kafkatest.SASLPlaintext), "-F", s.ReaderProperties(kafkatest.SASLPlaintext)).Stderr
	if strings.Count(log, "group offsets") != 1 || !strings.Contains(log, "missing_acl=Describe ") {
		t.Errorf("want one warning about groups in:\n%s", log)
	}
	same(t, "saved groups", savedGroups(t, dir), "")
}
