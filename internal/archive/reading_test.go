package archive

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"filippo.io/age"

	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
)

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
	_, err := n.Truncate(n.current().ID, 2, replica.ReasonEpochDiverged)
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
