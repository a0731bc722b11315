package clientconfig

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// properties is the file merged with the overrides, for as long as Load is reading them.
//
// The functions named readX each take the keys of one subject from here. They do not return errors: they call
// fail or failf and carry on, and only the first failure is kept. So a reader need not check after every key, and
// what it returns after a failure is never used.
//
// Every call of get marks its key as read. The keys that are left over at the end are those that have no effect,
// and warnOfUnreadKeys reports the ones that matter.
type properties struct {
	byKey     map[string]property // By canonical key. The text of these is empty: get fills it in.
	wasRead   map[string]bool
	providers providers
	fileDir   string // The directory of the properties file, or empty if there is no file.
	labels    Labels

	warnings []string
	err      error // The first failure.
}

// A FileError says that Sources.File could not be read. A mistake inside the file is not a FileError.
type FileError struct {
	Err error // Names the path and the reason.
}

func (e *FileError) Error() string { return e.Err.Error() }
func (e *FileError) Unwrap() error { return e.Err }

func readProperties(sources Sources) (*properties, error) {
	props := &properties{
		byKey:   map[string]property{},
		wasRead: map[string]bool{},
		labels:  sources.Labels.withDefaults(),
	}
	if sources.File != "" {
		if err := props.addFile(sources.File); err != nil {
			return nil, err
		}
	}
	for i, override := range sources.Properties {
		if err := props.addOverride(i+1, override); err != nil {
			return nil, err
		}
	}
	props.providers = readProviders(props)
	return props, nil
}

// addFile ignores most unknown keys, because one file often serves other programs too, such as a schema
// registry's client. It refuses an unknown key only if that looks like a misspelling of a key that matters.
func (p *properties) addFile(path string) error {
	data, err := readFile(path)
	if err != nil {
		return &FileError{Err: err}
	}
	entries, err := parseFile(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	p.fileDir = filepath.Dir(path)

	for _, entry := range entries {
		key := canonicalKey(entry.key)
		label := fmt.Sprintf("%s (%s line %d)", redactKey(key), path, entry.line)
		switch {
		case isClientKey(key):
			p.byKey[key] = property{label: label, template: entry.text}
		case isMisspelt(key):
			return fmt.Errorf("%s is not a Kafka setting%s", label, unknownKeyHint(key))
		}
	}
	if len(entries) > 0 && len(p.byKey) == 0 {
		p.warnf("%s holds no Kafka client setting, so it has no effect: "+
			"it should have lines like security.protocol=SSL", path)
	}
	return nil
}

// addOverride takes one key=value pair, whose position counts from 1. It refuses every unknown key, because an
// override is meant for this program alone.
func (p *properties) addOverride(position int, override string) error {
	writtenKey, text, hasEquals := strings.Cut(override, "=")
	key := canonicalKey(writtenKey)
	keyIsOneWord := key != "" && key == leadingKey.FindString(key)
	if !hasEquals || !keyIsOneWord {
		// The message gives the position and not the text, which may be half of a password.
		return fmt.Errorf("%[1]s number %[2]d is not key=value: write it like %[1]s security.protocol=SSL",
			p.labels.Property, position)
	}
	if !isClientKey(key) {
		return fmt.Errorf("%s %s is not a Kafka client setting%s", p.labels.Property, redactKey(key), unknownKeyHint(key))
	}
	p.byKey[key] = property{label: p.labels.Property + " " + key, template: trimSpace(text), isOverride: true}
	return nil
}

// get returns the property of a canonical key, and marks the key as read. References are resolved only here, so
// an unset variable in a key that nothing reads does no harm.
func (p *properties) get(key string) property {
	p.wasRead[key] = true
	prop := p.byKey[key]
	if runsOnIntoSecret(key, prop.template) {
		p.failf("%s runs on into another setting: give each a line of its own, or its own %s",
			prop.label, p.labels.Property)
		return property{}
	}

	text, err := p.providers.expand(prop.template)
	if err != nil {
		p.failf("%s: %w", prop.label, err)
	}
	if p.providers.leavesPlaceholder(prop.template) {
		p.warnf("%s has a ${...} that names no provider, and is used as written: for a variable, write ${env:NAME}",
			prop.label)
	}
	prop.text = text
	prop.providers = p.providers
	return prop
}

// getPreferred returns the [preferred] property among several keys that spell one setting.
func (p *properties) getPreferred(keys ...string) property {
	candidates := make([]property, len(keys))
	for i, key := range keys {
		candidates[i] = p.get(key)
	}
	return preferred(candidates...)
}

// accept checks keys whose values are not needed, and keeps them from being reported as having no effect.
func (p *properties) accept(keys ...string) {
	for _, key := range keys {
		p.get(key)
	}
}

// parseBool returns a property's value as a boolean, or the default if the property is unset or empty.
func (p *properties) parseBool(prop property, byDefault bool) bool {
	switch strings.ToLower(prop.text) {
	case "":
		return byDefault
	case "true", "1":
		return true
	case "false", "0":
		return false
	}
	p.failf("%s is %s: use true or false", prop.label, quoteWord(prop.text))
	return byDefault
}

// locate looks for a relative path in the working directory, as other clients do. Failing that it looks beside
// the properties file, which is where a hosted service's download has its certificates. If the file is in
// neither place, the path is returned as given, so that the error names what the user wrote.
func (p *properties) locate(path string) string {
	mayBeBesideFile := path != "" && !filepath.IsAbs(path) && p.fileDir != ""
	if !mayBeBesideFile || exists(path) {
		return path
	}
	if besideFile := filepath.Join(p.fileDir, path); exists(besideFile) {
		return besideFile
	}
	return path
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// fail keeps the first error that it is given. It ignores nil.
func (p *properties) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

func (p *properties) failf(format string, args ...any) {
	p.fail(fmt.Errorf(format, args...))
}

// warnf adds a warning, unless the same one is there already.
func (p *properties) warnf(format string, args ...any) {
	warning := fmt.Sprintf(format, args...)
	if !slices.Contains(p.warnings, warning) {
		p.warnings = append(p.warnings, warning)
	}
}

// warnOfUnreadKeys warns where the user could be counting on a key that nothing has read. That is every such
// override, but only a few keys of the file, which also has settings for producers and consumers.
func (p *properties) warnOfUnreadKeys(protocol securityProtocol) {
	for _, key := range slices.Sorted(maps.Keys(p.byKey)) {
		// Sources.Bootstrap replaces bootstrap.servers on purpose, and readProviders does not go through get.
		unreadOnPurpose := key == "bootstrap.servers" || strings.HasPrefix(key, "config.providers")
		if p.wasRead[key] || unreadOnPurpose {
			continue
		}

		prop := p.byKey[key]
		needsTLS := strings.HasPrefix(key, "ssl.") && !protocol.tls
		needsSASL := strings.HasPrefix(key, "sasl.") && !protocol.sasl
		switch {
		case needsTLS || needsSASL:
			if prop.isOverride || slices.Contains(credentialKeys, key) {
				p.warnf("%s has no effect, because security.protocol is %s", prop.label, protocol)
			}
		case whyNoEffect[key] != "":
			reason := whyNoEffect[key]
			if alternative := p.labels.Alternatives[key]; alternative != "" {
				reason += "; " + alternative
			}
			p.warnf("%s has no effect: %s", prop.label, reason)
		case prop.isOverride:
			p.warnf("%s has no effect", prop.label)
		}
	}
}
