package clientconfig

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A value is one setting. The zero value is a setting that nobody gave.
type value struct {
	name     string // The key and where it was given, for messages.
	text     string // With provider references resolved, as of Load.
	template string // As written.
	fromFlag bool
	from     providers
}

func (v value) set() bool { return v.name != "" }

// current resolves the references again, so that a rotated secret takes
// effect. While its file is being replaced, the secret from Load stands in.
func (v value) current() string {
	if text, err := v.from.expand(v.template); err == nil {
		return text
	}
	return v.text
}

// quoted shows a value that should be one plain word. It stops at the first
// space or "=", because a lost line break can put the next line's secret there.
func (v value) quoted() string {
	if i := strings.IndexAny(v.text, " \t\n="); i >= 0 {
		return fmt.Sprintf("%.40q", v.text[:i+1]+"...")
	}
	return fmt.Sprintf("%.40q", v.text)
}

// either returns the first value that is not empty, preferring those from -X.
// It settles what to use when both dialects spell one setting.
func either(values ...value) value {
	for _, flagsOnly := range []bool{true, false} {
		for _, v := range values {
			if v.text != "" && (v.fromFlag || !flagsOnly) {
				return v
			}
		}
	}
	return value{}
}

// properties are the merged file and -X flags, while they are being read.
// The first failure sticks, so that readers need not check after every key.
type properties struct {
	values    map[string]value // By canonical key; text is unset until get.
	used      map[string]bool
	providers providers
	dir       string // Of the file.
	warnings  []string
	err       error
}

func readProperties(sources Sources) (*properties, error) {
	p := &properties{values: map[string]value{}, used: map[string]bool{}}
	if sources.File != "" {
		if err := p.addFile(sources.File); err != nil {
			return nil, err
		}
	}
	for i, flag := range sources.Properties {
		key, text, found := strings.Cut(flag, "=")
		key = canonicalKey(key)
		if !found || key == "" || key != leadingKey.FindString(key) {
			// By position, because the text may be half of a password.
			return nil, fmt.Errorf("-X number %d is not key=value: write it like -X security.protocol=SSL", i+1)
		}
		if !isClientKey(key) {
			return nil, fmt.Errorf("-X %s is not a Kafka client setting%s", shownKey(key), keyHint(key))
		}
		p.values[key] = value{name: "-X " + key, template: trimSpace(text), fromFlag: true}
	}
	p.providers = declaredProviders(p)
	return p, nil
}

func (p *properties) addFile(path string) error {
	data, err := readFile(path)
	if err != nil {
		return fmt.Errorf("%w: check the path given to -F", err)
	}
	pairs, err := parseFile(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	p.dir = filepath.Dir(path)
	for _, pair := range pairs {
		key := canonicalKey(pair.key)
		name := fmt.Sprintf("%s (%s line %d)", shownKey(key), path, pair.line)
		switch {
		case isClientKey(key):
			p.values[key] = value{name: name, template: pair.text}
		case isMisspelt(key):
			return fmt.Errorf("%s is not a Kafka setting%s", name, keyHint(key))
		}
	}
	if len(pairs) > 0 && len(p.values) == 0 {
		p.warnf("%s holds no Kafka client setting: it should have lines like security.protocol=SSL", path)
	}
	return nil
}

// get returns a setting by its canonical key. References are resolved only
// here, so an unset variable in a key that we ignore does no harm.
func (p *properties) get(key string) value {
	p.used[key] = true
	v := p.values[key]
	// Such a value would be shown in errors, or sent to a server as a name.
	if !secretKey.MatchString(key+"=") && secretKey.MatchString(v.template) {
		p.failf("%s runs on into another setting: give each a line of its own, or its own -X", v.name)
		return value{}
	}
	return p.resolve(v)
}

var (
	secretKey = regexp.MustCompile(`(?i)\.(password|secret|jaas\.config)\s*=`)
	separator = regexp.MustCompile(`(?i)=|\.(password|secret)[:\s]`)
)

// shownText cuts a path or an address where another setting may have run into it.
func shownText(text string) string {
	if at := separator.FindStringIndex(text); at != nil {
		return text[:at[1]] + "..."
	}
	return text
}

func (p *properties) resolve(v value) value {
	var err error
	v.from = p.providers
	if v.text, err = v.from.expand(v.template); err != nil {
		p.failf("%s: %w", v.name, err)
	}
	if v.from.leavesPlaceholder(v.template) {
		p.warnf("%s has a ${...} that names no provider, and is used as written: for a variable, write ${env:NAME}", v.name)
	}
	return v
}

// either returns the setting given by one of several keys for it.
func (p *properties) either(keys ...string) value {
	values := make([]value, len(keys))
	for i, key := range keys {
		values[i] = p.get(key)
	}
	return either(values...)
}

func (p *properties) flag(v value, otherwise bool) bool {
	switch strings.ToLower(v.text) {
	case "":
		return otherwise
	case "true", "1":
		return true
	case "false", "0":
		return false
	}
	p.failf("%s is %s: use true or false", v.name, v.quoted())
	return otherwise
}

// path looks for a relative path in the working directory, as other clients
// do, and then beside the properties file, where providers put their downloads.
func (p *properties) path(name string) string {
	if _, err := os.Stat(name); err == nil || filepath.IsAbs(name) || name == "" || p.dir == "" {
		return name
	}
	beside := filepath.Join(p.dir, name)
	if _, err := os.Stat(beside); err == nil {
		return beside
	}
	return name
}

func (p *properties) failf(format string, args ...any) {
	p.fail(fmt.Errorf(format, args...))
}

func (p *properties) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

func (p *properties) warnf(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(p.warnings, warning) {
		p.warnings = append(p.warnings, warning)
	}
}

// warnOfUnused speaks up where the user could be counting on a key that nothing read.
func (p *properties) warnOfUnused(chosen protocol) {
	for _, key := range slices.Sorted(maps.Keys(p.values)) {
		v := p.values[key]
		switch {
		case p.used[key] || key == "bootstrap.servers" || strings.HasPrefix(key, "config.providers"):
		case strings.HasPrefix(key, "ssl.") && !chosen.tls, strings.HasPrefix(key, "sasl.") && !chosen.sasl:
			if v.fromFlag || slices.Contains(credentialKeys, key) {
				p.warnf("%s has no effect, because security.protocol is %s", v.name, chosen)
			}
		case noEffect[key] != "":
			p.warnf("%s has no effect: %s", v.name, noEffect[key])
		case v.fromFlag:
			p.warnf("%s has no effect", v.name)
		}
	}
}
