package clientconfig

import (
	"fmt"
	"regexp"
	"strings"
)

// This file keeps secrets out of messages. The value of a secret's own key is never shown, so the danger is a
// typing mistake that moves a secret into text which is shown. Each function guards against one such mistake.

// secretAssignment matches the end of a key whose value is secret, and the "=" that follows the key.
var secretAssignment = regexp.MustCompile(`(?i)\.(password|secret|jaas\.config)\s*=`)

// runsOnIntoSecret reports whether the value of an ordinary key has swallowed a secret's key and value, as in
// "ssl.ca.location=ca.pem,ssl.key.password=...". Such a value must be refused outright, because it would be shown
// in errors, or sent to a server as a name. The value of a key that is itself secret may hold anything.
func runsOnIntoSecret(key, template string) bool {
	keyIsSecret := secretAssignment.MatchString(key + "=")
	return !keyIsSecret && secretAssignment.MatchString(template)
}

// valueStart matches what comes just before the value of a setting. Besides "=", a properties file allows ":"
// or a space there. Those two are common in addresses and paths, so they count only after a secret's key.
var valueStart = regexp.MustCompile(`(?i)=|\.(password|secret)[:\s]`)

// redactRunOn cuts a path or an address where the value of another setting may have run into it.
func redactRunOn(text string) string {
	match := valueStart.FindStringIndex(text)
	if match == nil {
		return text
	}
	return text[:match[1]] + "..."
}

// redactPath is like redactRunOn, and also hides a private key in base64 that was given in place of its path.
// Such a key is long, and base64 has no dot.
func redactPath(path string) string {
	const longestPathWithoutDot, shownBytes = 200, 8
	if len(path) > longestPathWithoutDot && !strings.Contains(path, ".") {
		path = path[:shownBytes] + "..."
	}
	return redactRunOn(path)
}

// secretJoinedToKey matches the end of a secret's key with more than two characters after it. One or two are
// more likely a typing mistake in the key, which the user needs to see.
var secretJoinedToKey = regexp.MustCompile(`(\.password|\.secret)[^.].{2,}`)

// redactKey hides a secret that a missing "=" has made part of its key.
func redactKey(key string) string {
	return secretJoinedToKey.ReplaceAllString(key, "$1...")
}

// quoteWord quotes a value that should be one plain word. It stops at the first space or "=", because a lost
// line break can put the next line's secret after that.
func quoteWord(text string) string {
	if end := strings.IndexAny(text, " \t\n="); end >= 0 {
		text = text[:end+1] + "..."
	}
	return fmt.Sprintf("%.40q", text)
}
