package archive

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"filippo.io/age"

	"replicate.example/replicate/internal/selection"
	"replicate.example/replicate/store"
)

// written returns a writer that has archived so many offsets.
func (r *rig) written(count int64) *node {
	n := r.newNode()
	r.must(n.attach())
	n.create(0)
	n.produce(0, count, "v")
	n.flush()
	return n
}

func (r *rig) require(err error, text string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		r.Fatalf("got %v, want an error with %q", err, text)
	}
}

func TestIdlePartitionCostsNoRequest(t *testing.T) {
	r := newRig(t)
	n := r.written(3)
	log, before := n.current(), r.bucket.requests
	log.Status.ContactedAt, log.Status.SourceHighWatermark = time.Now(), 3
	r.must(n.SetStatus(log.ID, log.Status))
	if n.flush(); r.bucket.requests != before {
		t.Errorf("%d requests", r.bucket.requests-before)
	}
	n.produce(0, 1, "v")
	if n.flush(); r.bucket.requests != before+2 {
		t.Errorf("an upload took %d requests, want 2", r.bucket.requests-before)
	}
}

func TestNothingIsUploadedTwice(t *testing.T) {
	r := newRig(t)
	n := r.written(0)
	n.produce(0, 3, "v")
	writes := 0
	r.bucket.fault = func() (bool, bool) { writes++; return writes == 2, false } // The manifest.
	if _, err := n.step(); !errors.Is(err, errOutage) {
		t.Fatal(err)
	}
	segments := r.bucket.keys(".log")
	r.bucket.fault = nil
	r.must(n.restart())
	if n.flush(); len(segments) != 1 || !slices.Equal(r.bucket.keys(".log"), segments) || n.current().ArchivedOffset != 3 {
		t.Errorf("the segments were %v and are %v", segments, r.bucket.keys(".log"))
	}
}

func TestRefusals(t *testing.T) {
	r := newRig(t)
	r.bucket.overwrites = true
	r.require(r.newNode().attach(), "ignores conditional writes")

	r = newRig(t)
	r.encrypt()
	n := r.written(3)
	r.require(r.newNode().attach(), "does not descend")

	r.config.Recipients = nil
	next := r.newNode()
	r.must(next.pull("end"))
	r.require(next.attach(), "is encrypted: give --archive-recipient")
	r.config.Selection.Topics = []string{"other"}
	r.require(r.newNode().attach(), "is encrypted: give --archive-recipient")
	r.must(n.restart()) // This one remembers its recipients.

	marker := r.bucket.objects[markerKey]
	r.bucket.objects[markerKey] = []byte(`{"format":1,"id":"other"}`)
	r.require(n.restart(), "now holds another archive")
	r.bucket.objects[markerKey] = []byte(`{"format":2,"id":"other"}`)
	r.require(n.restart(), "upgrade replicate")
	delete(r.bucket.objects, markerKey)
	r.require(r.newNode().attach(), "it is missing, though there are partitions")
	r.require(n.restart(), n.archiver.link.ID)
	r.bucket.objects[markerKey] = marker
	delete(r.bucket.objects, t0.object(manifestName(1)))
	r.require(n.restart(), "has lost manifests of t-0")
}

func TestRemovedLogDoesNotDescend(t *testing.T) {
	r := newRig(t)
	n := r.written(3)
	r.must(n.Prune(t.Context(), []store.Removal{store.PlanWhole(n.current())}))
	r.must(n.restart()) // The source may no longer have the topic.
	n.create(0)
	n.produce(0, 5, "other")
	if _, err := n.step(); !errors.Is(err, errOvertaken) {
		t.Fatal(err)
	}
}

func TestPruningWhileDetachedLeavesAGap(t *testing.T) {
	r := newRig(t)
	n := r.written(2)
	n.produce(0, 4, "v")
	removal := []store.Removal{{Log: n.current(), Before: 4, Reason: store.ReasonRequested}}
	if err := n.Prune(t.Context(), removal); !errors.Is(err, store.ErrNotArchived) {
		t.Fatal(err)
	}
	_, err := newArchiver(t.Context(), n.Store, Config{URL: Detach, Logger: quiet})
	r.must(errors.Join(err, n.Prune(t.Context(), removal), n.attach()))
	n.flush()
	pulled := r.newNode()
	r.must(pulled.pull(""))
	log := pulled.current()
	if got := pulled.values(log); got != "v0 v1 v4 v5" || !strings.Contains(pulled.describe(log, 0), "{2 4 not_archived}") || len(pulled.events()) != 1 {
		t.Errorf("got %s\n%s", got, pulled.describe(log, 0))
	}
}

func TestEncryptedObjectsHoldNoRecords(t *testing.T) {
	r := newRig(t)
	r.encrypt()
	n := r.written(0)
	n.produce(0, 2, "secret")
	n.flush()
	for key, data := range r.bucket.objects {
		if bytes.Contains(data, []byte("secret")) {
			t.Errorf("%s holds a record", key)
		}
	}
	right := r.identity
	r.identity = nil
	r.require(r.newNode().pull(""), "give its key with --identity")
	if v, err := r.reader().Verify(t.Context(), selection.Filter{}); err != nil || v.Unopened != 1 || v.Findings[0].Problem != "" {
		t.Errorf("without a key: %+v, %v", v, err)
	}
	r.identity, _ = age.GenerateX25519Identity()
	pulled := r.newNode()
	r.require(pulled.pull(""), "for another key")
	r.identity = right
	if r.must(pulled.pull("")); pulled.values(pulled.current()) != "secret0 secret1" || pulled.current().Status.Error != "" {
		t.Errorf("got %+v", pulled.current())
	}
}

// Every object is damaged in turn. Nothing wrong may be pulled, and a pull goes on once it is mended.
func TestDamage(t *testing.T) {
	r := newRig(t)
	n := r.written(12)
	want := n.values(n.current())
	for _, key := range r.bucket.keys(partitionsDir) {
		sound := r.bucket.objects[key]
		flipped := slices.Clone(sound)
		flipped[len(flipped)/2] ^= 1
		for _, damaged := range [][]byte{flipped, sound[:len(sound)/2], append(slices.Clone(sound), sound...)} {
			r.bucket.objects[key] = damaged
			v, err := r.reader().Verify(t.Context(), selection.Filter{})
			if err != nil || !strings.Contains(fmt.Sprint(v.Findings), key) {
				t.Fatalf("%s: verify finds %+v, %v", key, v.Findings, err)
			}
			pulled := r.newNode()
			r.require(pulled.pull(""), key)
			for _, log := range pulled.Logs() {
				if pulled.describe(log, 0); !strings.HasPrefix(want, pulled.values(log)) || log.Status.Error == "" {
					t.Fatalf("%s: pulled %q as %+v", key, pulled.values(log), log.Status)
				}
			}
			r.bucket.objects[key] = sound
			if r.must(pulled.pull("")); pulled.values(pulled.current()) != want {
				t.Fatalf("%s: then pulled %q", key, pulled.values(pulled.current()))
			}
		}
	}
}

func TestSegmentOfALostManifestIsKept(t *testing.T) {
	r := newRig(t)
	r.written(3)
	delete(r.bucket.objects, t0.object(manifestName(1)))
	segment, next := r.bucket.keys(".log")[0], r.newNode()
	r.must(next.attach())
	next.create(5)
	if v, err := r.reader().Verify(t.Context(), selection.Filter{}); err != nil || !slices.Equal(v.Unlisted, []string{segment}) {
		t.Errorf("verify finds %+v, %v", v, err)
	}
	if next.flush(); r.bucket.objects[segment] == nil {
		t.Error("it was deleted")
	}
}

func TestPullReadsOnlyTheManifestsThatItNeeds(t *testing.T) {
	r := newRig(t)
	n, kept := r.written(0), r.newNode()
	for range 200 {
		n.produce(0, 1, "v")
		n.flush()
	}
	r.must(kept.pull(""))
	n.produce(0, 1, "v")
	n.flush()
	for offsets, pulled := range map[string]*node{"": kept, "-1": r.newNode(), "@200": r.newNode()} {
		before := r.bucket.requests
		if r.must(pulled.pull(offsets)); r.bucket.requests-before > 40 || !strings.HasSuffix(pulled.values(pulled.current()), "v200") {
			t.Errorf("-o %q took %d requests for %+v", offsets, r.bucket.requests-before, pulled.current())
		}
		if offsets != "" {
			r.require(pulled.pull(""), "cannot be extended backwards")
		}
	}
}

func TestExpiryPassesDamage(t *testing.T) {
	r := newRig(t)
	r.config.Retain = "1B"
	n := r.written(14)
	r.bucket.objects[t0.object(manifestName(2))] = []byte("junk")
	r.must(n.archiver.Expire(t.Context()))
	if logs, err := r.reader().Logs(t.Context(), selection.Filter{}); err != nil || logs[0].LogStart != 14 || logs[0].Bytes != 0 {
		t.Errorf("got %+v, %v", logs, err)
	}
}

// The archive began later than the store, so it is no reason to drop the store's older records.
func TestMemberKeepsWhatTheArchiveNeverHad(t *testing.T) {
	r := newRig(t)
	r.config.Group = &Group{Fetcher: given{}}
	old, fresh := r.newNode(), r.newNode()
	old.create(0)
	old.produce(0, 4, "v")
	r.must(fresh.attach())
	fresh.create(2)
	fresh.produce(0, 3, "v")
	fresh.flush()
	r.must(errors.Join(old.attach(), old.claim()))
	old.flush()
	pulled := r.newNode()
	r.must(pulled.pull(""))
	if logs := pulled.Logs(); len(logs) != 2 || pulled.values(logs[1]) != "v0 v1 v2 v3" {
		t.Errorf("the archive has %+v", logs)
	}
}

func TestPullRanges(t *testing.T) {
	r := newRig(t)
	r.written(12) // Each record's timestamp is its offset.
	for offsets, want := range map[string]string{"3:5": "v3 v4", "-2": "v10 v11", "@6:8": "v6 v7", "end": "", "20:": ""} {
		pulled := r.newNode()
		if r.must(pulled.pull(offsets)); pulled.values(pulled.current()) != want {
			t.Errorf("-o %s gives %q, want %q", offsets, pulled.values(pulled.current()), want)
		}
	}
}

func TestPullKeepsAStoresOwnRecords(t *testing.T) {
	r := newRig(t)
	n, other := r.written(2), r.newNode()
	r.must(other.pull(""))
	other.produce(0, 1, "own")
	n.produce(0, 1, "v")
	n.flush()
	r.must(other.Sync())
	r.require(other.pull(""), "has its own records")
	stranger := r.newNode()
	stranger.create(0)
	r.must(stranger.Sync())
	r.require(stranger.pull(""), "not from this archive")
}

func TestExpiry(t *testing.T) {
	for _, c := range []struct {
		retain, policy string
		override       bool
		start          int64
	}{
		{"500B", "delete", false, 10}, {"500B", "compact", false, 0}, {"500B", "", false, 0}, {"500B", "compact", true, 10},
		{"1h", "delete", false, 0}, {"0.001s", "delete", false, 12}, {"1MiB", "delete", false, 0},
	} {
		r := newRig(t)
		r.config.Retain, r.config.PruneCompacted = c.retain, c.override
		n := r.newNode()
		r.must(n.attach())
		n.create(0)
		r.must(n.SetTopic(store.Topic{Name: "t", ID: n.current().TopicID, Partitions: 1, CleanupPolicy: c.policy}))
		n.produce(0, 14, "v")
		n.flush()
		_, err := n.Truncate(n.current().ID, 12, store.ReasonEpochDiverged)
		r.must(err)
		n.flush()
		r.must(n.archiver.Expire(t.Context()))
		pulled := r.newNode()
		r.must(pulled.pull(""))
		logs := pulled.Logs()
		if len(logs) != 2 || logs[0].LogStart != c.start || logs[0].LogEnd != 12 || pulled.values(logs[1]) != "v12 v13" {
			t.Errorf("%+v leaves %+v", c, logs)
		}
		if r.bucket.objects[t0.object(manifestName(1))] == nil {
			t.Errorf("%+v deleted a writer's first manifest", c)
		}
		before := r.bucket.requests
		if r.must(n.archiver.Expire(t.Context())); r.bucket.requests != before && n.archiver.retention.Bytes == 0 {
			t.Errorf("%+v: with nothing to do it sent %d requests", c, r.bucket.requests-before)
		}
	}
}

// A member that comes back may hold records that it never uploaded.
func TestStrandedRecords(t *testing.T) {
	for epoch, wantTail := range map[int32]string{0: "", 1: "v2 v3"} {
		r := newRig(t)
		r.config.Group = &Group{Fetcher: given{}}
		first, second := r.written(2), r.newNode()
		first.produce(0, 2, "v")
		r.must(errors.Join(second.attach(), second.claim()))
		second.produce(epoch, 3, "v") // In another epoch, the source has lost what the first one had.
		second.flush()
		r.must(errors.Join(first.restart(), first.claim()))
		first.flush()
		pulled := r.newNode()
		r.must(pulled.pull(""))
		logs, tail := pulled.Logs(), ""
		if len(logs) > 1 {
			tail = pulled.values(logs[1])
		}
		if log := first.current(); log.LogStart != 5 || pulled.values(logs[0]) != "v0 v1 v2 v3 v4" || tail != wantTail {
			t.Errorf("epoch %d: the member has %+v, and the archive %q and %q", epoch, log, pulled.values(logs[0]), tail)
		}
	}
}

func TestNamesStayInside(t *testing.T) {
	for _, topic := range []string{"..", "../x", "a/b", `a\b`, "a-1", "%41", "é\x00"} {
		key := partitionKey{topic, 3}
		if back, ok := parsePartition(key.name()); !ok || back != key || !filepath.IsLocal(key.name()) || strings.ContainsAny(key.name(), `/\`) {
			t.Errorf("%q is named %q", topic, key.name())
		}
	}
	r := newRig(t)
	r.written(1)
	key := t0.object(manifestName(1))
	sound := r.bucket.objects[key]
	for _, forge := range []func(*manifest){
		func(m *manifest) { m.Segments[0].Name = "../../../etc/passwd" },
		func(m *manifest) { m.Obsolete = []string{"../../archive.json"} },
		func(m *manifest) { m.Topic = "../t" },
	} {
		m, err := decodeManifest(sound, t0, 1)
		r.must(err)
		forge(m)
		r.bucket.objects[key] = m.encode()
		r.require(r.newNode().pull(""), key+" is damaged")
	}
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	identity, _ := age.GenerateX25519Identity()
	public := identity.Recipient().String()
	for name, save := range map[string]func(key string) string{
		"plain":      func(key string) string { return "# created: today\n" + key + "\n" },
		"Windows":    func(key string) string { return "\ufeff# created: today\r\n  " + key + " \r\n" },
		"lower case": strings.ToLower, "upper case": strings.ToUpper,
		"UTF-16": func(key string) (text string) {
			for _, unit := range utf16.Encode([]rune("\ufeff" + key + "\r\n")) {
				text += string([]byte{byte(unit), byte(unit >> 8)})
			}
			return text
		},
	} {
		secrets, recipients := filepath.Join(t.TempDir(), "key"), filepath.Join(t.TempDir(), "age1.txt")
		if err := errors.Join(os.WriteFile(secrets, []byte(save(identity.String())), 0o600), os.WriteFile(recipients, []byte(save(public)), 0o600)); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadIdentities([]string{secrets}); err != nil || fmt.Sprint(got) != fmt.Sprint([]age.Identity{identity}) {
			t.Errorf("%s: %v", name, err)
		}
		if got, err := ParseRecipients([]string{recipients, public}); err != nil || !slices.Equal(got, []string{public, public}) {
			t.Errorf("%s: %q, %v", name, got, err)
		}
		if _, err := ParseRecipients([]string{secrets}); err == nil || isSecretKey(err.Error()) {
			t.Errorf("%s: a secret key for a recipient gives %v", name, err)
		}
	}
}

// FuzzManifest mends the checksum, so that what lies behind it is reached. Whatever is accepted is pulled.
func FuzzManifest(f *testing.F) {
	r := newRig(f)
	n := r.written(3)
	_, err := n.Truncate(n.current().ID, 2, store.ReasonEpochDiverged)
	r.must(err)
	n.flush()
	key := t0.object(manifestName(2))
	var e envelope
	r.must(json.Unmarshal(r.bucket.objects[key], &e))
	f.Add([]byte(e.Manifest))
	f.Fuzz(func(t *testing.T, body []byte) {
		data := fmt.Appendf(nil, `{"format":1,"crc32c":%d,"manifest":%s}`, crc32.Checksum(body, castagnoli), body)
		if _, err := decodeManifest(data, t0, 2); err != nil {
			return
		}
		own := newRig(t)
		own.bucket = r.bucket
		own.bucket.objects[key] = data
		pulled := own.newNode()
		_ = pulled.pull("") // It may refuse, but must leave a store that opens.
		own.must(pulled.Close())
		pulled.open()
	})
}

func FuzzNames(f *testing.F) {
	f.Add("orders-0")
	f.Add(segmentName(5, 1000, "0123abcd", true))
	f.Fuzz(func(t *testing.T, name string) {
		_, _, isObject := parseName(name)
		if _, isPartition := parsePartition(name); (isObject || isPartition) && (!filepath.IsLocal(name) || strings.ContainsAny(name, `/\`)) {
			t.Errorf("%q is accepted", name)
		}
	})
}
