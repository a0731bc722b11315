//go:build kafka && long

package serve

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/kafkatest"
)

// An old broker gives the offsets of only one group in each request, and has no topic ids. The oldest here also has
// only the old message formats.
func TestOldReleases(t *testing.T) {
	for _, version := range []string{"0.10.2.2", "2.8.2"} {
		t.Run(version, func(t *testing.T) { testOldRelease(t, version) })
	}
}

func testOldRelease(t *testing.T, version string) {
	cluster := kafkatest.Start(t, kafkatest.Options{Version: version})
	orders := newSourceTopic(t, cluster, "orders", 1, nil)
	value := strings.Repeat("v", 100)
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression()} {
		producer := orders.producer(kgo.DisableIdempotentWrite(), kgo.ProducerBatchCompression(codec))
		orders.produce(producer, kgo.StringRecord(value), kgo.StringRecord(value), kgo.StringRecord(value))
	}

	// The group gN has committed the offset N.
	var wantGroups []string
	for offset := range int64(6) {
		group := fmt.Sprint("g", offset)
		orders.commitOffsets(group, offset)
		wantGroups = append(wantGroups, fmt.Sprintf("%s:orders-0=%d", group, offset))
	}

	dir := mirrorOnce(t, orders.address, "orders")
	equal(t, "saved groups", savedGroups(t, dir), strings.Join(wantGroups, " "))

	address, _ := serveStore(t, dir)
	equal(t, "a group's records",
		kcat(t, address, "-G", "g4", "orders"),
		kcat(t, orders.address, "-C", "-t", "orders", "-o", "4"))
	secondDir := mirrorOnce(t, address, "orders")
	equal(t, "a second mirror", rawBatches(t, secondDir, 0), rawBatches(t, dir, 0))

	selectionAddress, _ := serveStore(t, dir, "-o", "0:5")
	equal(t, "a selection",
		kcat(t, selectionAddress, "-C", "-t", "orders"),
		kcat(t, orders.address, "-C", "-t", "orders", "-c", "5"))
}
