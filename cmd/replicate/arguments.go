package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/ui/nearest"
)

// flagsFirst moves a command's flags ahead of its arguments, under their long names. The parser would
// take a flag after an argument for another argument, and refuses -t beside --topic.
func flagsFirst(app *cli.App, args []string) ([]string, error) {
	if len(args) < 2 || app.Command(args[1]) == nil {
		return args, nil
	}
	command := app.Command(args[1])
	byName, names := map[string]cli.Flag{}, []string{}
	for _, flag := range append(slices.Clip(command.Flags), cli.HelpFlag) {
		names = append(names, "--"+flag.Names()[0])
		for _, name := range flag.Names() {
			byName[name] = flag
		}
	}
	ordered, positional := slices.Clone(args[:2]), []string{"--"}
	afterProperty := false
	for rest := args[2:]; len(rest) > 0; rest = rest[1:] {
		if rest[0] == "--" {
			positional = append(positional, rest[1:]...)
			break
		}
		if len(rest[0]) < 2 || rest[0][0] != '-' {
			positional = append(positional, rest[0])
			continue
		}
		written, value, joined := strings.Cut(rest[0], "=")
		flag := byName[strings.TrimLeft(written, "-")]
		if flag == nil {
			hint := nearest.Hint(written, names)
			if hint == "" && afterProperty {
				return nil, unquotedProperty(command)
			} else if hint == "" {
				hint = "; see replicate " + command.Name + " --help"
			}
			return nil, usage(fmt.Errorf("%s has no flag %s%s", command.Name, written, hint))
		}
		if _, isSwitch := flag.(*cli.BoolFlag); isSwitch && !joined {
			value = "true"
		} else if !joined {
			if rest = rest[1:]; len(rest) == 0 {
				return nil, usage(fmt.Errorf("%s needs a value", written))
			}
			value = rest[0]
		}
		ordered = append(ordered, "--"+flag.Names()[0]+"="+value)
		afterProperty = flag.Names()[0] == "command-property"
	}
	return append(ordered, positional...), nil
}

// unquotedProperty does not show the stray word, which may be the rest of a password.
func unquotedProperty(command *cli.Command) error {
	return usage(fmt.Errorf("%s was given a word that is none of its flags: put quotes around a -X value with spaces, or see replicate %[1]s --help", command.Name))
}

// checkArguments holds the arguments against those that the command's ArgsUsage names.
func checkArguments(c *cli.Context, command *cli.Command) error {
	wanted := strings.Fields(command.ArgsUsage)
	switch {
	case c.NArg() < len(wanted):
		return usage(fmt.Errorf("%s needs %s", command.Name, command.ArgsUsage))
	case c.NArg() > len(wanted) && c.IsSet("command-property"):
		return unquotedProperty(command)
	case c.NArg() > len(wanted):
		return usage(fmt.Errorf("%s has no use for the argument %q; see replicate %[1]s --help", command.Name, c.Args().Get(len(wanted))))
	}
	return nil
}
