package main

import (
	"runtime/debug"
	"testing"
)

func TestVersionNamesTheCommit(t *testing.T) {
	checkout := func(modified string) *debug.BuildInfo {
		return &debug.BuildInfo{
			Main: debug.Module{Version: "(devel)"},
			Settings: []debug.BuildSetting{
				{Key: "vcs", Value: "git"},
				{Key: "vcs.revision", Value: "0123456789abcdef0123456789abcdef01234567"},
				{Key: "vcs.modified", Value: modified},
			},
		}
	}
	installed := &debug.BuildInfo{Main: debug.Module{Version: "v1.1.0"}}

	for _, c := range []struct {
		release string
		build   *debug.BuildInfo
		want    string
	}{
		{build: checkout("false"), want: "(devel) (commit 0123456789ab)"},
		{build: checkout("true"), want: "(devel) (commit 0123456789ab, modified)"},
		{build: installed, want: "v1.1.0"},
		{release: "1.2.0", build: checkout("false"), want: "1.2.0 (commit 0123456789ab)"},
		{release: "1.2.0", build: installed, want: "1.2.0"},
		{release: "1.2.0", want: "1.2.0"},
	} {
		if got := describeBuild(c.release, c.build); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
