package main

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"replicate.example/replicate/internal/kafka/clientconfig"
)

func TestMistakesInTheClientSettingsNameTheirFlag(t *testing.T) {
	for want, sources := range map[string]clientconfig.Sources{
		"Pass -b HOST:PORT, or -F with a file": {},
		"Check the path given to -F":           {File: filepath.Join(t.TempDir(), "missing")},
		"-X number 1 is not key=value":         {Properties: []string{"acks"}},
		`-b holds "a:0"`:                       {Bootstrap: []string{"a:0"}},
	} {
		sources.Labels = clientLabels
		_, err := clientconfig.Load(sources)
		if err == nil || !strings.Contains(err.Error()+"\n"+adviceFor(err), want) {
			t.Errorf("%+v gave %v, want a message or advice with %q", sources, err, want)
		}
	}
}

func TestConsumerKeysPointToTheFlagThatServesInstead(t *testing.T) {
	for override, flag := range map[string]string{
		"isolation.level=read_committed": "dump has --isolation-level",
		"auto.offset.reset=latest":       "a new log starts at --offset",
	} {
		settings, err := clientconfig.Load(clientconfig.Sources{
			Bootstrap:  []string{"a:1"},
			Properties: []string{override},
			Labels:     clientLabels,
		})
		if err != nil {
			t.Fatal(err)
		}
		namesFlag := func(warning string) bool { return strings.Contains(warning, flag) }
		if !slices.ContainsFunc(settings.Warnings, namesFlag) {
			t.Errorf("%s gave %q, want a warning with %q", override, settings.Warnings, flag)
		}
	}
}
