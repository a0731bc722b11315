package clientconfig

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A jaasEntry is the value of sasl.jaas.config: one login module and its options. The zero value has no options.
type jaasEntry struct {
	loginModule string              // As simpleClassName gives it.
	options     map[string]property // By name as written, because the names of OAuth extensions keep their case.
}

// option ignores letter case, but prefers an exact match. It returns the zero property if there is no such option.
func (e jaasEntry) option(name string) property {
	if option, ok := e.options[name]; ok {
		return option
	}
	for writtenName, option := range e.options {
		if strings.EqualFold(writtenName, name) {
			return option
		}
	}
	return property{}
}

// readJAAS parses sasl.jaas.config before it resolves the references in the options, so that a secret may hold
// quotes and backslashes. The exception is a value that is one reference and nothing else. There the secret is the
// whole entry, so the reference is resolved first, and the options are taken literally.
func readJAAS(props *properties) jaasEntry {
	config := props.get("sasl.jaas.config")
	if config.text == "" {
		return jaasEntry{}
	}

	isOneReference := referencePattern.FindString(config.template) == config.template
	toParse := config.template
	if isOneReference {
		toParse = config.text
	}
	loginModule, options, err := parseJAAS(toParse)
	if err != nil {
		props.failf("%s: %w", config.label, err)
	}

	entry := jaasEntry{loginModule: simpleClassName(loginModule), options: map[string]property{}}
	for name, value := range options {
		option := property{
			label:      name + " in " + config.label,
			template:   value,
			text:       value,
			isOverride: config.isOverride,
		}
		if !isOneReference {
			option.providers = props.providers
			option.text = option.current()
		}
		entry.options[name] = option
	}
	return entry
}

var jaasControlFlags = []string{"required", "requisite", "sufficient", "optional"}

// parseJAAS parses `LoginModule controlFlag name=value ... ;`, which a # comment may follow.
//
// Its errors give an option's number and never any of the text: after one stray quote, any word may be part of
// a password.
func parseJAAS(text string) (loginModule string, options map[string]string, err error) {
	scanner := jaasScanner{rest: text}
	loginModule = scanner.takeName()
	controlFlag := strings.ToLower(scanner.takeName())
	if loginModule == "" || !slices.Contains(jaasControlFlags, controlFlag) {
		return "", nil, errors.New(`it must begin with a login module and "required", ` +
			`as in: PlainLoginModule required username="..." password="...";`)
	}

	options = map[string]string{}
	for number := 1; ; number++ {
		if scanner.take(";") {
			break
		}
		if scanner.atEnd() {
			return "", nil, errors.New(`it does not end in ";": ` +
				`add one, or a backslash if the entry goes on in the next line`)
		}
		name := scanner.takeName()
		if name == "" || !scanner.take("=") {
			return "", nil, fmt.Errorf(`option %d is not name="value": check the quotes before it`, number)
		}
		value, err := scanner.takeValue()
		if err != nil {
			return "", nil, fmt.Errorf("option %d %w", number, err)
		}
		options[name] = value
	}

	if scanner.atEnd() || scanner.take("#") {
		return loginModule, options, nil
	}
	return "", nil, errors.New(`text follows the closing ";": give one login module, and quote any value that holds ";"`)
}

// A jaasScanner takes tokens from the front of a JAAS entry.
type jaasScanner struct{ rest string }

var (
	jaasName = regexp.MustCompile(`^[\w.$-]+`)
	// jaasFiller matches what may stand between tokens: spaces of any kind, a backslash that continues a line, and
	// Java's two kinds of comment.
	jaasFiller = regexp.MustCompile(`^(?:[\s\p{Zs}]|\\\n|//[^\n]*|(?s:/\*.*?\*/))*`)
)

// takeMatch removes and returns what an anchored pattern matches.
func (s *jaasScanner) takeMatch(pattern *regexp.Regexp) string {
	match := pattern.FindString(s.rest)
	s.rest = s.rest[len(match):]
	return match
}

// atEnd reports whether no token is left.
func (s *jaasScanner) atEnd() bool {
	s.takeMatch(jaasFiller)
	return s.rest == ""
}

// take removes the next token if that is the given one, and reports whether it did.
func (s *jaasScanner) take(token string) bool {
	s.takeMatch(jaasFiller)
	rest, found := strings.CutPrefix(s.rest, token)
	s.rest = rest
	return found
}

// takeName returns "" if the next token is not a name.
func (s *jaasScanner) takeName() string {
	s.takeMatch(jaasFiller)
	return s.takeMatch(jaasName)
}

// takeValue reads a quoted or a bare value. The text of its error completes the sentence "The option ...".
func (s *jaasScanner) takeValue() (string, error) {
	s.rest = strings.TrimLeftFunc(s.rest, unicode.IsSpace)
	if strings.HasPrefix(s.rest, `"`) || strings.HasPrefix(s.rest, "'") {
		return s.takeQuoted()
	}
	if strings.IndexAny(s.rest, "“”„‘’") == 0 {
		return "", errors.New(`has curly quotes: replace them with straight ones (")`)
	}

	end := strings.IndexFunc(s.rest, func(r rune) bool { return r == ';' || unicode.IsSpace(r) })
	if end < 0 {
		end = len(s.rest)
	}
	if end == 0 {
		return "", errors.New(`has no value: write name="value"`)
	}
	value := s.rest[:end]
	s.rest = s.rest[end:]
	return value, nil
}

// takeQuoted reads a string with the escapes of Java's StreamTokenizer, apart from the octal ones.
func (s *jaasScanner) takeQuoted() (string, error) {
	quote := s.rest[0]
	var value strings.Builder
	for i := 1; i < len(s.rest); i++ {
		switch char := s.rest[i]; {
		case char == quote:
			s.rest = s.rest[i+1:]
			return value.String(), nil
		case char == '\\' && i+1 < len(s.rest):
			i++
			value.WriteByte(unescape(s.rest[i]))
		default:
			value.WriteByte(char)
		}
	}
	return "", errors.New("has no closing quote: add it")
}

// unescape returns the byte that a backslash and the given byte stand for.
func unescape(char byte) byte {
	const letters, controlCharacters = "abfnrtv", "\a\b\f\n\r\t\v"
	if i := strings.IndexByte(letters, char); i >= 0 {
		return controlCharacters[i]
	}
	return char
}
