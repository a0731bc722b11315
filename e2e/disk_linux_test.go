//go:build kafka

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"replicate.example/replicate/internal/testing/clitest"
)

// smallDisk is a tmpfs that holds a replica's store.
type smallDisk struct {
	t   *testing.T
	dir string
}

func (r *replica) moveToSmallDisk(mebibytes int) smallDisk {
	r.t.Helper()
	d := smallDisk{t: r.t, dir: r.t.TempDir()}
	err := syscall.Mount("tmpfs", d.dir, "tmpfs", 0, fmt.Sprintf("size=%dm", mebibytes))
	if errors.Is(err, os.ErrPermission) {
		r.t.Skip("this user may not mount a tmpfs")
	}
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, syscall.Unmount(d.dir, syscall.MNT_DETACH)) })
	r.dir = filepath.Join(d.dir, "store")
	return d
}

func (d smallDisk) free() int64 {
	d.t.Helper()
	var stat syscall.Statfs_t
	must(d.t, syscall.Statfs(d.dir, &stat))
	return int64(stat.Bavail) * stat.Bsize
}

// fill takes all but the given number of bytes, until empty is called.
func (d smallDisk) fill(leaving int64) (empty func()) {
	d.t.Helper()
	ballast, err := os.CreateTemp(d.dir, "ballast")
	must(d.t, err)
	defer ballast.Close()
	for excess := d.free() - leaving; excess > 0; excess = d.free() - leaving {
		if _, err := ballast.Write(make([]byte, min(excess, mebibyte))); !errors.Is(err, syscall.ENOSPC) {
			must(d.t, err)
		}
	}
	return func() { must(d.t, os.Remove(ballast.Name())) }
}

func TestMirrorPausesAtMinFreeAndResumes(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	source.writeBulk(1)
	r := newReplica(source)
	disk := r.moveToSmallDisk(256)
	flags := []string{"--min-free", "32MiB"}
	r.once(exitOK, flags...)
	empty := disk.fill(48 * mebibyte)
	source.writeBulk(32)

	requireMentions(t, r.once(exitError, flags...).Stderr, "disk is nearly full")
	mirror := r.follow(flags...)
	r.await("the mirror pauses", 0, func(p position) bool { return p.State == "paused" })
	r.awaitLogged(mirror, "disk is nearly full")
	if free := disk.free(); free < 16*mebibyte {
		t.Fatalf("the mirror left only %d bytes free", free)
	}
	empty()
	r.awaitCaughtUp(0)
	r.stop(mirror)
	r.requireExact(1, 1)
}

func TestStoreOnADiskFilledToTheLastByte(t *testing.T) {
	t.Parallel()
	const pruned = 20 * bulkPerMebibyte
	for _, mirroring := range []bool{false, true} {
		t.Run(fmt.Sprint("mirroring=", mirroring), func(t *testing.T) {
			source := newTopic(t, oneBroker.get(t), nil)
			source.writeBulk(24)
			r := newReplica(source)
			disk := r.moveToSmallDisk(128)
			mirror := r.follow()
			r.awaitCaughtUp(0)
			if !mirroring {
				r.stop(mirror)
			}
			stored := source.segments(1, 0)
			empty := disk.fill(0)
			source.writeBulk(1)
			if mirroring {
				r.awaitLogged(mirror, "the disk is") // "full" if a write notices first, and otherwise "nearly full".
			}

			if end := r.position(0).End; end < 24*bulkPerMebibyte {
				t.Fatalf("offsets shows an end of %d", end)
			}
			if !strings.HasPrefix(r.run(exitOK, "dump", "--raw").Stdout, string(stored)) {
				t.Fatal("dump lacks what was stored")
			}
			r.run(exitOK, "prune", "--before", fmt.Sprint(pruned), "--yes")
			clitest.Await(t, "the prune has made room", func() bool { return disk.free() > 8*mebibyte })

			empty()
			if !mirroring {
				mirror = r.follow()
			}
			r.awaitCaughtUp(0)
			r.stop(mirror)
			r.requireRaw(0, slices.Concat(source.batches()[pruned:]...))
			r.requireVerified()
		})
	}
}

func TestReadOnlyMount(t *testing.T) {
	t.Parallel()
	source := newTopic(t, oneBroker.get(t), nil)
	source.writeBulk(4)
	killed := newReplica(source)
	disk := killed.moveToSmallDisk(128)
	mirror := killed.follow()
	source.write("last")
	killed.awaitCaughtUp(0)
	snapshot := killed.at(filepath.Join(disk.dir, "snapshot"))
	clitest.Run(t, exitOK, "snapshot", "-d", killed.dir, snapshot.dir)
	killed.kill(mirror)
	must(t, syscall.Mount("", disk.dir, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))

	for _, r := range []*replica{killed, snapshot} {
		r.requireExact(1, 1)
		r.requireVerified()
		requireMentions(t, r.once(exitError).Stderr, "read-only")
		if state := r.position(0).State; state != "stopped" {
			t.Fatalf("the state is %s, though no mirror runs", state)
		}
	}
}
