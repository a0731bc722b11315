package metrics

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// exposed maps each sample's name to its labels, and those to their values.
type exposed map[string]map[string][]string

var (
	sampleLine   = regexp.MustCompile(`(?m)^(\w+)(\{.*\})? `)
	labelMatcher = regexp.MustCompile(`(\w+)(=|!=)"([^"]*)"`)
	notAName     = regexp.MustCompile(`"[^"]*"|\[[^\]]*\]|\b\w+\(|\b(sum|min|max|count|by|on|and|or|unless)\b`)
	identifier   = regexp.MustCompile(`\b[a-zA-Z_]\w*`)
	shownLabel   = regexp.MustCompile(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
)

func readExposed(t *testing.T) exposed {
	all := exposed{"up": {}} // Prometheus adds it, and the labels job and instance.
	for _, sample := range sampleLine.FindAllStringSubmatch(exposition(t), -1) {
		if all[sample[1]] == nil {
			all[sample[1]] = map[string][]string{}
		}
		for _, label := range labelMatcher.FindAllStringSubmatch(sample[2], -1) {
			all[sample[1]][label[1]] = append(all[sample[1]][label[1]], label[3])
		}
	}
	return all
}

// check holds a query, and the text that shows its result, against what the handler exposes.
func (e exposed) check(query, text string) error {
	var metrics, labels []string
	for _, word := range identifier.FindAllString(notAName.ReplaceAllString(query, " "), -1) {
		if e[word] != nil {
			metrics = append(metrics, word)
		} else {
			labels = append(labels, word)
		}
	}
	if len(metrics) == 0 {
		return fmt.Errorf("no exposed metric is in %s", query)
	}
	for _, shown := range shownLabel.FindAllStringSubmatch(text, -1) {
		labels = append(labels, shown[1])
	}
	for _, metric := range metrics {
		for _, label := range labels {
			if label != "job" && label != "instance" && e[metric][label] == nil {
				return fmt.Errorf("%s is neither a metric nor a label of %s, in %s", label, metric, query)
			}
		}
		for _, m := range labelMatcher.FindAllStringSubmatch(query, -1) {
			if m[1] != "job" && !slices.Contains(e[metric][m[1]], m[3]) {
				return fmt.Errorf("%s never has %s=%q, in %s", metric, m[1], m[3], query)
			}
		}
	}
	return nil
}

func TestTheCheckOfQueriesFindsMistakes(t *testing.T) {
	e := readExposed(t)
	for query, legend := range map[string]string{
		`replicate_lag`: "", `replicate_ready and replicate_steady`: "", `sum by (topic) (replicate_ready)`: "",
		`replicate_partitions{state="pawsed"}`: "", `replicate_errors_total{kind=~".*"}`: "", `replicate_lag_seconds`: "{{code}}",
	} {
		if e.check(query, legend) == nil {
			t.Errorf("%s %s passed", query, legend)
		}
	}
}

func TestDashboardUsesWhatIsExposed(t *testing.T) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	if err := json.Unmarshal(must(os.ReadFile("../../../deploy/grafana/dashboard.json")), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("found no panels: %v", err)
	}
	e := readExposed(t)
	for _, variable := range dashboard.Templating.List {
		if err := e.check(variable.Query, ""); err != nil && variable.Type == "query" {
			t.Error(err)
		}
	}
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("%s has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			if err := e.check(target.Expr, target.LegendFormat); err != nil {
				t.Errorf("%s: %v", panel.Title, err)
			}
		}
	}
}

func alertRules(t *testing.T) []string {
	rules := strings.Split(string(must(os.ReadFile("../../../deploy/prometheus/alerts.yml"))), "- alert: ")[1:]
	if len(rules) == 0 {
		t.Fatal("found no alerts")
	}
	return rules
}

func TestAlertsUseWhatIsExposed(t *testing.T) {
	e := readExposed(t)
	for _, rule := range alertRules(t) {
		_, rest, _ := strings.Cut(rule, "expr: ")
		query, text, _ := strings.Cut(rest, "\n")
		if err := e.check(query, text); err != nil {
			t.Error(err)
		}
	}
}

func TestDocsNameEveryMetricAndAlert(t *testing.T) {
	docs := string(must(os.ReadFile("../../../docs/operating.md")))
	var names []string
	for _, family := range regexp.MustCompile(`# TYPE (replicate_\w+)`).FindAllStringSubmatch(exposition(t), -1) {
		names = append(names, family[1])
	}
	for _, rule := range alertRules(t) {
		names = append(names, strings.Fields(rule)[0])
	}
	for _, name := range names {
		if !strings.Contains(docs, "| `"+name+"` |") {
			t.Errorf("%s has no row in the docs", name)
		}
	}
	// A metric that is documented has been promised.
	for _, row := range regexp.MustCompile("\\| `(replicate_\\w+)` \\|").FindAllStringSubmatch(docs, -1) {
		if !slices.Contains(names, row[1]) {
			t.Errorf("%s is documented, but not exposed", row[1])
		}
	}
}
