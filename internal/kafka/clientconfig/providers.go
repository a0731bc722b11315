package clientconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A provider resolves the "path:key" part of ${provider:path:key} (KIP-297).
type provider func(path, key string) (string, error)

// providers maps a provider's name to its implementation.
type providers map[string]provider

var (
	reference   = regexp.MustCompile(`\$\{([\w.-]+):([^}]*)\}`)
	placeholder = regexp.MustCompile(`\$\{[\w.-]+(:[^}]*)?\}`)
)

// declaredProviders returns env, file and directory, which need no
// declaration, and those that config.providers.NAME.class gives other names.
func declaredProviders(p *properties) providers {
	fromFile := func(path, key string) (string, error) { return provideFromFile(p.path(path), key) }
	fromDirectory := func(path, key string) (string, error) {
		data, err := readFile(p.path(filepath.Join(path, key)))
		return trimSpace(decodeText(data)), err
	}
	all := providers{"env": provideFromEnv, "file": fromFile, "dir": fromDirectory, "directory": fromDirectory}
	for key, class := range p.values {
		name, declared := strings.CutPrefix(key, "config.providers.")
		name, isClass := strings.CutSuffix(name, ".class")
		if !declared || !isClass {
			continue
		}
		switch simpleName(class.template) {
		case "envvarconfigprovider":
			all[name] = provideFromEnv
		case "fileconfigprovider":
			all[name] = fromFile
		case "directoryconfigprovider":
			all[name] = fromDirectory
		default:
			all[name] = func(string, string) (string, error) {
				return "", fmt.Errorf("provider %s is a Java class that cannot run here: use ${env:NAME} or ${file:PATH:KEY}", name)
			}
		}
	}
	return all
}

// simpleName is a Java class's name in lower case, without its package, which varies between releases.
func simpleName(class string) string {
	return strings.ToLower(class[strings.LastIndexByte(class, '.')+1:])
}

// expand replaces each reference. What it puts in is not searched for more.
func (ps providers) expand(template string) (text string, err error) {
	text = reference.ReplaceAllStringFunc(template, func(match string) string {
		parts := reference.FindStringSubmatch(match)
		provide := ps[strings.ToLower(parts[1])]
		if provide == nil || err != nil {
			return match
		}
		// At the last colon, because a Windows path has one of its own.
		colon := strings.LastIndexByte(parts[2], ':')
		match, err = provide(parts[2][:max(colon, 0)], parts[2][colon+1:])
		return match
	})
	return text, err
}

// leavesPlaceholder reports a ${...} that expand passes through, as Java does.
func (ps providers) leavesPlaceholder(template string) bool {
	return slices.ContainsFunc(placeholder.FindAllString(template, -1), func(match string) bool {
		parts := reference.FindStringSubmatch(match)
		return parts == nil || ps[strings.ToLower(parts[1])] == nil
	})
}

func provideFromEnv(_, name string) (string, error) {
	text, ok := os.LookupEnv(name)
	if !ok {
		return "", fmt.Errorf("the environment variable %s is not set: export it", name)
	}
	return trimSpace(text), nil
}

func provideFromFile(path, key string) (string, error) {
	if path == "" {
		return "", fmt.Errorf("${file:%s} names no key: write ${file:PATH:KEY}, or ${directory:DIR:FILE} for a whole file", key)
	}
	data, err := readFile(path)
	if err != nil {
		return "", fmt.Errorf("%w: check the path in ${file:...}", err)
	}
	pairs, err := parseFile(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	for _, pair := range slices.Backward(pairs) {
		if pair.key == key {
			return pair.text, nil
		}
	}
	return "", fmt.Errorf("%s has no key %s: add the line %s=VALUE", path, key, key)
}
