package clientconfig

import (
	"cmp"
	"slices"
	"strings"

	"github.com/xrash/smetrics"

	"replicate.example/replicate/internal/ui/nearest"
)

// canonicalKey returns a key as this package spells it: trimmed, in lower case, and never an alias. The other
// functions of this file take keys in that form.
func canonicalKey(key string) string {
	key = strings.ToLower(trimSpace(key))
	if canonical, ok := aliases[key]; ok {
		return canonical
	}
	return key
}

// isClientKey reports whether Apache Kafka's clients or librdkafka know the key.
func isClientKey(key string) bool {
	return slices.Contains(usedKeys, key) ||
		slices.Contains(otherClientKeys, key) ||
		strings.HasPrefix(key, "config.providers.")
}

// takesBackslashesLiterally reports whether only librdkafka has the key, and the key's value may hold a
// backslash. librdkafka's files have no escapes, unlike Java's.
func takesBackslashesLiterally(key string) bool {
	switch key {
	case "sasl.username", "sasl.password", "sasl.kerberos.keytab",
		"ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "https.ca.location":
		return true
	}
	return false
}

// strictPrefixes begin the keys in which a misspelling is an error, even in a file. Ignoring such a key would
// silently change how a connection is secured, or how the follower fetches.
var strictPrefixes = []string{"ssl.", "sasl.", "security.", "replica."}

func hasStrictPrefix(key string) bool {
	return slices.ContainsFunc(strictPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// isMisspelt reports whether a key that is no client key was meant as one that matters. Such a key has a strict
// prefix, or is nearly a used key that has one, as "sals.mechanism" is.
func isMisspelt(key string) bool {
	if slices.Contains(brokerKeys, key) {
		return false
	}
	if hasStrictPrefix(key) {
		return true
	}
	return slices.ContainsFunc(usedKeys, func(used string) bool {
		return hasStrictPrefix(used) && isNearMiss(key, used)
	})
}

func isNearMiss(key, used string) bool {
	const maxEdits, costOfEdit = 2, 1
	if len(key) > len(used)+maxEdits {
		return false // The distance cannot be small, and is costly to compute for a long key.
	}
	return smetrics.WagnerFischer(withDots(key), used, costOfEdit, costOfEdit, costOfEdit) <= maxEdits
}

// withDots reads "_" and "-" as ".", for a key that was copied from the name of an environment variable.
var withDots = strings.NewReplacer("_", ".", "-", ".").Replace

// unknownKeyHint returns the end of the message about an unknown key.
func unknownKeyHint(key string) string {
	// The used keys come first, so that they win a tie for the nearest match.
	knownKeys := slices.Concat(usedKeys, otherClientKeys)
	return cmp.Or(nearest.Hint(withDots(redactKey(key)), knownKeys), "; check its spelling, or remove it")
}
