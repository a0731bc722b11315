package nearest

import (
	"strings"
	"testing"
)

func TestHint(t *testing.T) {
	tooLong := strings.Repeat("a", maxNameLength+1)
	candidates := []string{"orders-eu", "orders-us", "orders", "Payments", "customer-addresses", "a\x1bb", tooLong}

	for name, want := range map[string]string{
		"ordres":         `"orders"`,
		"orders-u":       `"orders-eu"`, // The first of two that are equally near.
		"orders-usa":     `"orders-us"`, // The nearest, though another that is near comes first.
		"PAYMENTS":       `"Payments"`,
		"customeradress": `"customer-addresses"`, // A long name may be off by more than two edits.
		"a\x1bc":         `"a\x1bb"`,
		"ord":            "",
		"inventory":      "",
		tooLong:          "",
	} {
		if want != "" {
			want = "; did you mean " + want + "?"
		}
		if got := Hint(name, candidates); got != want {
			t.Errorf("%q gives %q, want %q", name, got, want)
		}
	}

	if got := Hint("orders", nil); got != "" {
		t.Errorf("no candidates give %q", got)
	}
}
