package clientconfig

// A property is the value that the user gave to one key, or to one option of sasl.jaas.config. The zero value
// stands for a key that the user did not give.
type property struct {
	// label names the key and where the user gave it, for messages. No two properties have the same label.
	label string
	// template is the value as written, which may hold references such as ${env:NAME}.
	template string
	// text is the value with its references resolved, as they were during Load.
	text string
	// isOverride is true for a property from Sources.Properties, and false for one from the file.
	isOverride bool
	// providers resolve the references in template. If there are none, the template is taken literally.
	providers providers
}

// isSet reports whether the user gave the key, even if with an empty value.
func (p property) isSet() bool { return p.label != "" }

// is reports whether two values stand for the same key of the user's.
func (p property) is(other property) bool { return p.label == other.label }

// current resolves the references again, so that a rotated secret takes effect. If that fails, as it may while
// the secret's file is being replaced, the text from Load stands in.
func (p property) current() string {
	text, err := p.providers.expand(p.template)
	if err != nil {
		return p.text
	}
	return text
}

// preferred settles what to use when one setting has several spellings, as Java's and librdkafka's. It returns
// the first override that is not empty, or else the first property of the file that is not empty, or else the
// zero property.
func preferred(candidates ...property) property {
	for _, candidate := range candidates {
		if candidate.text != "" && candidate.isOverride {
			return candidate
		}
	}
	for _, candidate := range candidates {
		if candidate.text != "" {
			return candidate
		}
	}
	return property{}
}
