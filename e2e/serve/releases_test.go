//go:build kafka && long

package serve

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/clitest"
	"replicate.example/replicate/internal/testing/kafkatest"
)

// Old releases take one group to a request and have no topic ids. The oldest has only old message formats.
func TestOldReleases(t *testing.T) {
	for _, version := range []string{"0.10.2.2", "2.8.2"} {
		t.Run(version, func(t *testing.T) {
			orders := newSource(t, kafkatest.Start(t, kafkatest.Options{Version: version}), "orders", 1, nil)
			for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression()} {
				value := strings.Repeat("v", 100)
				orders.send(orders.producer(kgo.DisableIdempotentWrite(), kgo.ProducerBatchCompression(codec)), kgo.StringRecord(value), kgo.StringRecord(value), kgo.StringRecord(value))
			}
			var groups []string
			for i := range int64(6) {
				orders.commit(fmt.Sprint("g", i), i)
				groups = append(groups, fmt.Sprintf("g%d:orders-0=%[1]d", i))
			}
			dir := mirrorOnce(t, orders.address, "-t", "orders")
			same(t, "saved groups", savedGroups(t, dir), strings.Join(groups, " "))

			address, _ := serving(t, "serve", "-d", dir, "--listen", anyPort)
			same(t, "a group's records", kcat(t, address, "-G", "g4", "orders"), kcat(t, orders.address, "-C", "-t", "orders", "-o", "4"))
			raw := func(dir string) string {
				return clitest.Run(t, 0, "dump", "-d", dir, "--raw", "-t", "orders", "-p", "0").Stdout
			}
			same(t, "a second mirror", raw(mirrorOnce(t, address, "-t", "orders")), raw(dir))

			address, _ = serving(t, "serve", "-d", dir, "--listen", anyPort, "-o", "0:5")
			same(t, "a selection", kcat(t, address, "-C", "-t", "orders"), kcat(t, orders.address, "-C", "-t", "orders", "-c", "5"))
		})
	}
}
