package clientconfig

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A login is the one module entry of sasl.jaas.config.
type login struct {
	module  string           // As simpleName gives it.
	options map[string]value // By name as written.
}

// option ignores letter case.
func (l login) option(name string) value {
	if v, ok := l.options[name]; ok {
		return v
	}
	for written, v := range l.options {
		if strings.EqualFold(written, name) {
			return v
		}
	}
	return value{}
}

// readLogin resolves references after parsing, so that a secret may hold
// quotes and backslashes, unless one reference stands for the whole entry.
func readLogin(p *properties) login {
	config := p.get("sasl.jaas.config")
	if config.text == "" {
		return login{}
	}
	text, whole := config.template, reference.FindString(config.template) == config.template
	if whole {
		text = config.text
	}
	module, options, err := parseJAAS(text)
	if err != nil {
		p.failf("%s: %w", config.name, err)
	}
	l := login{module: simpleName(module), options: map[string]value{}}
	for name, text := range options {
		v := value{name: name + " in " + config.name, text: text, template: text, fromFlag: config.fromFlag}
		if !whole {
			v.from = p.providers
			v.text = v.current()
		}
		l.options[name] = v
	}
	return l
}

var (
	jaasName = regexp.MustCompile(`^[\w.$-]+`)
	jaasGap  = regexp.MustCompile(`^(?:[\s\p{Zs}]|\\\n|//[^\n]*|(?s:/\*.*?\*/))*`)
)

// parseJAAS parses `Module flag name=value ... ;`. Its errors give positions,
// never text: after one stray quote, any word may be part of a password.
func parseJAAS(text string) (module string, options map[string]string, err error) {
	s := jaasScanner{rest: text}
	module = s.name()
	flag := strings.ToLower(s.name())
	if module == "" || !slices.Contains([]string{"required", "requisite", "sufficient", "optional"}, flag) {
		return "", nil, errors.New(`it must begin with a login module and "required", as in: PlainLoginModule required username="..." password="...";`)
	}
	options = map[string]string{}
	for number := 1; !s.take(";"); number++ {
		if s.rest == "" {
			return "", nil, errors.New(`it does not end in ";": add one, or a backslash if the entry goes on in the next line`)
		}
		name := s.name()
		if name == "" || !s.take("=") {
			return "", nil, fmt.Errorf(`option %d is not name="value": check the quotes before it`, number)
		}
		if options[name], err = s.value(); err != nil {
			return "", nil, fmt.Errorf("option %d %w", number, err)
		}
	}
	if s.skipGap(); s.rest != "" && !s.take("#") {
		return "", nil, errors.New(`text follows the closing ";": give one login module, and quote any value that holds ";"`)
	}
	return module, options, nil
}

type jaasScanner struct{ rest string }

func (s *jaasScanner) skipGap() { s.rest = s.rest[len(jaasGap.FindString(s.rest)):] }

func (s *jaasScanner) take(token string) (found bool) {
	s.skipGap()
	s.rest, found = strings.CutPrefix(s.rest, token)
	return found
}

func (s *jaasScanner) name() string {
	s.skipGap()
	name := jaasName.FindString(s.rest)
	s.rest = s.rest[len(name):]
	return name
}

func (s *jaasScanner) value() (string, error) {
	s.rest = strings.TrimLeftFunc(s.rest, unicode.IsSpace)
	switch {
	case strings.HasPrefix(s.rest, `"`), strings.HasPrefix(s.rest, "'"):
		return s.quoted()
	case strings.IndexAny(s.rest, "“”„‘’") == 0:
		return "", errors.New(`has curly quotes: replace them with straight ones (")`)
	}
	end := strings.IndexFunc(s.rest, func(r rune) bool { return r == ';' || unicode.IsSpace(r) })
	if end < 0 {
		end = len(s.rest)
	}
	if end == 0 {
		return "", errors.New(`has no value: write name="value"`)
	}
	bare := s.rest[:end]
	s.rest = s.rest[end:]
	return bare, nil
}

// quoted reads a string with the escapes of Java's StreamTokenizer, bar octal.
func (s *jaasScanner) quoted() (string, error) {
	var text strings.Builder
	for i := 1; i < len(s.rest); i++ {
		c := s.rest[i]
		if c == s.rest[0] {
			s.rest = s.rest[i+1:]
			return text.String(), nil
		}
		if c == '\\' && i+1 < len(s.rest) {
			i++
			c = s.rest[i]
			if k := strings.IndexByte("abfnrtv", c); k >= 0 {
				c = "\a\b\f\n\r\t\v"[k]
			}
		}
		text.WriteByte(c)
	}
	return "", errors.New("has no closing quote: add it")
}
