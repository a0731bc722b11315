package archive

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

const (
	markerKey     = "archive.json"
	encryptedKey  = "encrypted"
	partitionsDir = "partitions"
	// A partition's objects lie in one directory for each thousand manifests, so two short listings find the newest.
	perDirectory = 1000
)

type partitionKey struct {
	topic     string
	partition int32
}

func (k partitionKey) String() string { return fmt.Sprintf("%s-%d", k.topic, k.partition) }

func (k partitionKey) compare(other partitionKey) int {
	return cmp.Or(cmp.Compare(k.topic, other.topic), cmp.Compare(k.partition, other.partition))
}

// name is the partition's directory, as on a broker. What Kafka would not allow in it is escaped.
func (k partitionKey) name() string {
	var name strings.Builder
	for i, c := range []byte(k.topic) {
		if c == '_' || c == '-' || c == '.' && i > 0 || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z' {
			name.WriteByte(c)
		} else {
			fmt.Fprintf(&name, "%%%02X", c)
		}
	}
	return fmt.Sprintf("%s-%d", &name, k.partition)
}

func parsePartition(name string) (k partitionKey, ok bool) {
	dash := strings.LastIndexByte(name, '-')
	if dash < 1 {
		return k, false
	}
	number, err := strconv.ParseUint(name[dash+1:], 10, 31)
	k.topic, _ = url.PathUnescape(name[:dash])
	k.partition = int32(number)
	return k, err == nil && k.name() == name
}

func (k partitionKey) dir() string { return partitionsDir + "/" + k.name() }

func (k partitionKey) dirFor(number int64) string {
	return fmt.Sprintf("%s/%07d", k.dir(), number/perDirectory)
}

// object returns the key for a name that parseName accepts.
func (k partitionKey) object(name string) string {
	number, _, _ := parseName(name)
	return k.dirFor(number) + "/" + name
}

func manifestName(number int64) string { return fmt.Sprintf("%010d.json", number) }

// segmentName starts with an offset and ends in .log, which is what kafka-dump-log asks of a name.
func segmentName(start, manifest int64, mark string, encrypted bool) string {
	name := fmt.Sprintf("%020d.%010d-%s%s.log", start, manifest, mark, newID()[markDigits:])
	if encrypted {
		name += encryptedSuffix
	}
	return name
}

const (
	encryptedSuffix = ".age"
	markDigits      = 8
)

var namePattern = regexp.MustCompile(`^(?:(\d{10})\.json|\d{20}\.(\d{10})-[0-9a-f]{16}\.log(?:\.age)?)$`)

// parseName returns the number of a manifest, or of the one that a segment was uploaded for.
func parseName(name string) (number int64, isSegment, ok bool) {
	match := namePattern.FindStringSubmatch(name)
	if match == nil {
		return 0, false, false
	}
	number, _ = strconv.ParseInt(match[1]+match[2], 10, 64)
	return number, match[2] != "", number > 0
}

// describeSegment returns what segmentName was given, for a name that parseName takes for a segment's.
func describeSegment(name string) (start int64, mark string) {
	offset, _, _ := strings.Cut(name, ".")
	_, id, _ := strings.Cut(name, "-")
	start, _ = strconv.ParseInt(offset, 10, 64)
	return start, id[:markDigits]
}

func newID() string {
	var id [8]byte
	_, _ = rand.Read(id[:])
	return hex.EncodeToString(id[:])
}
