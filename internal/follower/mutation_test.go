//go:build long

package follower

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// TestSimulationCatchesBrokenRules shows that the simulation can fail: it compiles the code with one
// rule broken at a time, and requires the matching complaint.
func TestSimulationCatchesBrokenRules(t *testing.T) {
	for _, m := range []struct{ rule, file, right, wrong, complaint string }{
		{"sync before announcing", "../logstore/commit.go", "g.batch.Commit(pebble.Sync)", "g.batch.Commit(pebble.NoSync)",
			"neither in a log nor set aside|was durable up to|has lost the last"},
		{"a failed write is no success", "../logstore/disk/guard.go", "p = p[n:]\n\t\treturn err", "_, _ = n, err\n\t\treturn nil",
			"neither in a log nor set aside|was durable up to|damaged|does not open"},
		{"set the tail aside", "../logstore/truncate.go", "\tc.logs = append(c.logs, t.aside)\n", "",
			"neither in a log nor set aside|was durable up to"},
		{"compare the last batch", "check.go", "log.Bytes > 0 && m.check.at >=", "false && m.check.at >=",
			"mixes two histories|that its leader has lost"},
		{"only the leader confirms a cut", "machine.go", "\t\tagain := m.refused\n",
			"\t\tif a.diverged {\n\t\t\treturn m, action{kind: doTruncate, offset: log.LogEnd - 1}\n\t\t}\n\t\tagain := m.refused\n",
			"was cut though the source had not lost it"},
		{"a hole may hide a marker", "records.go", "base > next && len(unseen) > 0", "base > next && false",
			"the outcome of another transaction"},
		{"compare with the archive", "landmarks.go", "e.comparing = ok && next", "e.comparing = false && ok && next",
			"mixes two histories with its archive|that its leader has lost"},
		{"record a gap", "../logstore/append.go", "log.LogEnd, offset).gap().put(&c, id)", "log.LogEnd, offset)",
			"has no gap for it|does not verify"},
	} {
		t.Run(m.rule, func(t *testing.T) {
			path, _ := filepath.Abs(m.file)
			source, err := os.ReadFile(path)
			if err != nil || strings.Count(string(source), m.right) != 1 {
				t.Fatalf("%s does not have %q exactly once: %v", m.file, m.right, err)
			}
			broken, overlay := filepath.Join(t.TempDir(), "broken.go"), filepath.Join(t.TempDir(), "overlay.json")
			replacements, _ := json.Marshal(map[string]map[string]string{"Replace": {path: broken}})
			for name, text := range map[string]string{broken: strings.Replace(string(source), m.right, m.wrong, 1), overlay: string(replacements)} {
				if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			out, err := exec.Command("go", "test", "-overlay", overlay, "-vet=off", "-timeout=3m", "-run=^TestSimulation$", ".", "-seeds=3000").CombinedOutput()
			complaint := regexp.MustCompile(`(?m)^.*(` + m.complaint + `).*$`).Find(out)
			if err == nil || complaint == nil {
				t.Fatalf("it was not caught:\n%.3000s", out)
			}
			t.Logf("%s %s", regexp.MustCompile(`TestSimulation/\d+`).Find(out), complaint)
		})
	}
}
