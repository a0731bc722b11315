package clientconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A provider is what Kafka calls a config provider (KIP-297). It returns the text that the reference
// ${NAME:path:key} stands for, where NAME is the provider's name. The path is empty in ${NAME:key}.
type provider func(path, key string) (string, error)

// providers maps the name of each provider, in lower case, to its implementation.
type providers map[string]provider

var (
	// referencePattern captures a provider's name, and all that follows the first colon.
	referencePattern = regexp.MustCompile(`\$\{([\w.-]+):([^}]*)\}`)
	// placeholderPattern matches every reference, and also ${NAME}, which a user may take for one.
	placeholderPattern = regexp.MustCompile(`\$\{[\w.-]+(:[^}]*)?\}`)
)

// readProviders returns env, file and directory, which need no declaration, and the providers that the user has
// declared with config.providers.NAME.class.
func readProviders(props *properties) providers {
	fromFile := func(path, key string) (string, error) {
		return provideFromFile(props.locate(path), key)
	}
	fromDirectory := func(dir, fileName string) (string, error) {
		data, err := readFile(props.locate(filepath.Join(dir, fileName)))
		return trimSpace(decodeText(data)), err
	}
	byName := providers{"env": provideFromEnv, "file": fromFile, "dir": fromDirectory, "directory": fromDirectory}

	for key, class := range props.byKey {
		rest, isAboutProvider := strings.CutPrefix(key, "config.providers.")
		name, namesClass := strings.CutSuffix(rest, ".class")
		if !isAboutProvider || !namesClass {
			continue
		}
		switch simpleClassName(class.template) {
		case "envvarconfigprovider":
			byName[name] = provideFromEnv
		case "fileconfigprovider":
			byName[name] = fromFile
		case "directoryconfigprovider":
			byName[name] = fromDirectory
		default:
			byName[name] = unsupportedProvider(name)
		}
	}
	return byName
}

// simpleClassName returns a Java class's name in lower case, and without its package, which varies between
// releases.
func simpleClassName(class string) string {
	return strings.ToLower(class[strings.LastIndexByte(class, '.')+1:])
}

// expand replaces each reference in a template. The text that it puts in is not searched for further references,
// so a secret may hold anything. A reference to an unknown provider stays as written, as it does in Java.
func (ps providers) expand(template string) (string, error) {
	var firstErr error
	text := referencePattern.ReplaceAllStringFunc(template, func(reference string) string {
		provide, path, key := ps.parseReference(reference)
		if provide == nil || firstErr != nil {
			return reference
		}
		provided, err := provide(path, key)
		firstErr = err
		return provided
	})
	return text, firstErr
}

// leavesPlaceholder reports whether a template has a ${...} that expand leaves as written.
func (ps providers) leavesPlaceholder(template string) bool {
	for _, placeholder := range placeholderPattern.FindAllString(template, -1) {
		if provide, _, _ := ps.parseReference(placeholder); provide == nil {
			return true
		}
	}
	return false
}

// parseReference returns a nil provider if the text is no reference, or names no known provider.
func (ps providers) parseReference(text string) (provide provider, path, key string) {
	match := referencePattern.FindStringSubmatch(text)
	if match == nil {
		return nil, "", ""
	}
	provide = ps[strings.ToLower(match[1])]
	pathAndKey := match[2]

	// The key follows the last colon, because a Windows path has a colon of its own.
	colon := strings.LastIndexByte(pathAndKey, ':')
	if colon < 0 {
		return provide, "", pathAndKey
	}
	return provide, pathAndKey[:colon], pathAndKey[colon+1:]
}

// unsupportedProvider fails only when it is used, so that a declaration alone does no harm.
func unsupportedProvider(name string) provider {
	return func(string, string) (string, error) {
		return "", fmt.Errorf("provider %s is a Java class that cannot run here: use ${env:NAME} or ${file:PATH:KEY}",
			name)
	}
}

func provideFromEnv(_, variable string) (string, error) {
	text, ok := os.LookupEnv(variable)
	if !ok {
		return "", fmt.Errorf("the environment variable %s is not set: export it", variable)
	}
	return trimSpace(text), nil
}

// provideFromFile returns the value of one key in another properties file.
func provideFromFile(path, key string) (string, error) {
	if path == "" {
		return "", fmt.Errorf(
			"${file:%s} names no key: write ${file:PATH:KEY}, or ${directory:DIR:FILE} for a whole file", key)
	}
	data, err := readFile(path)
	if err != nil {
		return "", fmt.Errorf("%w: check the path in ${file:...}", err)
	}
	entries, err := parseFile(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}

	// If the key appears twice, the last entry counts.
	for _, entry := range slices.Backward(entries) {
		if entry.key == key {
			return entry.text, nil
		}
	}
	return "", fmt.Errorf("%s has no key %s: add the line %s=VALUE", path, key, key)
}
