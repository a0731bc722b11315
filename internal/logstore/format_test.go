package logstore

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/internal/logstore/disk"
)

func formatOfView(t *testing.T, dir string) Format {
	t.Helper()
	v := must(OpenView(dir))
	defer v.Close()
	return v.Format()
}

func TestANewStoreHasTheNewestFormat(t *testing.T) {
	f := newFixture(t, true)
	equal(t, "the store's format", f.Format(), NewestFormat)
	f.verifyAndView(func(v *View) { equal(t, "its view's format", v.Format(), NewestFormat) })

	// The first release reads this line, and refuses any number above 1.
	equal(t, "the file", string(must(os.ReadFile(filepath.Join(f.dir, formatFile)))), "replicate store format 2\n")

	_, err := Open(t.TempDir(), Options{Format: NewestFormat + 1})
	fails(t, err, "cannot create a store of format 3")
}

func TestEveryFormatHasAMigration(t *testing.T) {
	for format := FormatFirstRelease + 1; format <= NewestFormat; format++ {
		equal(t, fmt.Sprint("format ", format, " has a migration"), migrations[format] != nil, true)
	}
}

func TestAStoreKeepsItsFormatUntilItIsUpgraded(t *testing.T) {
	dir := t.TempDir()
	equal(t, "creating", must(Open(dir, Options{Format: FormatFirstRelease})).Close(), nil)
	name := filepath.Join(dir, formatFile)
	created := must(os.Stat(name))

	f := newFixtureOn(t, vfs.Default, dir, true)
	f.fill(f.create("t", 0), 20, 100, true)
	f.reopen(Options{Repair: true})
	now := must(os.Stat(name))
	equal(t, "the file is untouched", os.SameFile(created, now) && created.ModTime().Equal(now.ModTime()), true)
	equal(t, "the file", string(must(os.ReadFile(name))), "replicate store format 1\n")
	equal(t, "the format", f.Format(), FormatFirstRelease)

	oldCopy, newCopy := t.TempDir(), t.TempDir()
	must(Snapshot(t.Context(), dir, oldCopy))
	f.ok(f.Upgrade())
	must(Snapshot(t.Context(), dir, newCopy))
	equal(t, "the format afterwards", f.Format(), NewestFormat)
	equal(t, "a snapshot from before", formatOfView(t, oldCopy), FormatFirstRelease)
	equal(t, "a snapshot from afterwards", formatOfView(t, newCopy), NewestFormat)

	upgraded := must(os.Stat(name))
	f.ok(f.Upgrade())
	equal(t, "a second upgrade leaves the file alone", os.SameFile(upgraded, must(os.Stat(name))), true)
	f.ok(f.Close())
	equal(t, "upgrading a closed store", errors.Is(f.Upgrade(), ErrClosed), true)
}

func TestAFaultAtEachWriteOfAnUpgrade(t *testing.T) {
	for kind, fault := range faultKinds {
		survivingFormats := map[Format]int{}
		for nth, struck := 1, true; struck; nth++ {
			faulty := &oneFault{memory: vfs.NewCrashableMem(), err: fault}
			dir := fmt.Sprintf("/upgrade-%d-at-%d", kind, nth)
			equal(t, "creating", disk.MakePrivateDir(faulty.memory, dir), nil)
			equal(t, "marking", writeFormat(faulty.memory, dir, FormatFirstRelease), nil)
			f := newFixtureOn(t, faulty.files(), dir, true)
			id := f.create("t", 0)
			want := f.fill(id, 3, 100, false)
			f.ok(f.Sync())

			faulty.arm(nth)
			upgradeErr := f.Upgrade()
			struck = faulty.disarm()
			afterPowerCut := faulty.survivor
			if afterPowerCut == nil {
				afterPowerCut = faulty.memory.CrashClone(vfs.CrashCloneCfg{})
			}
			_ = f.Close()

			f = newFixtureOn(t, afterPowerCut, dir, true)
			survivingFormats[f.Format()]++
			if upgradeErr == nil {
				equal(t, dir+": the format after a success", f.Format(), NewestFormat)
			}
			f.ok(f.Upgrade())
			f.reopen(Options{})
			equal(t, dir+": the format after another try", f.Format(), NewestFormat)
			f.requireBytes(id, want)
			f.ok(f.Close())
		}
		if survivingFormats[FormatFirstRelease] == 0 || survivingFormats[NewestFormat] == 0 {
			t.Errorf("the fault %v left these formats: %v", fault, survivingFormats)
		}
	}
}
