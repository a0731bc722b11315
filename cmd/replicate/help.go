package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// The parser's help spells out a repeatable flag twice, which pushes every description off the screen.
func init() {
	describe := cli.FlagStringer
	repetition := regexp.MustCompile(` \[ --[^]]* \]`)
	cli.FlagStringer = func(flag cli.Flag) string {
		return repetition.ReplaceAllString(describe(flag), "")
	}
}

// inCategory puts flags under a heading of their command's help, and returns them. The help lists headings and
// flags in the order of the command's Flags. The flags that have no category come last.
func inCategory(heading string, flags ...cli.Flag) []cli.Flag {
	for _, flag := range flags {
		switch flag := flag.(type) {
		case *cli.BoolFlag:
			flag.Category = heading
		case *cli.IntFlag:
			flag.Category = heading
		case *cli.Int64Flag:
			flag.Category = heading
		case *cli.StringFlag:
			flag.Category = heading
		case *cli.StringSliceFlag:
			flag.Category = heading
		default:
			panic(fmt.Sprintf("inCategory does not know flags of type %T", flag))
		}
	}
	return flags
}

// categoryTemplate takes a heading and a category, and lists the flags of that category.
const categoryTemplate = `
   %s:{{range .VisibleFlags}}{{if eq .GetCategory %q}}
     {{.String}}{{end}}{{end}}
`

// helpTemplate returns the template for the help of a command with these flags. It returns "", which stands for
// the parser's own template, if no flag has a category. The parser would sort categories and flags by name, and
// so bury the flags that a new user needs first.
func helpTemplate(flags []cli.Flag) string {
	var categories []string
	for _, flag := range flags {
		category := flag.(cli.CategorizableFlag).GetCategory()
		if category != "" && !slices.Contains(categories, category) {
			categories = append(categories, category)
		}
	}
	if len(categories) == 0 {
		return ""
	}

	beforeOptions, _, _ := strings.Cut(cli.CommandHelpTemplate, "{{if .VisibleFlagCategories}}")
	var template strings.Builder
	template.WriteString(beforeOptions + "\n\nOPTIONS:")
	for _, category := range categories {
		fmt.Fprintf(&template, categoryTemplate, category, category)
	}
	fmt.Fprintf(&template, categoryTemplate, "General", "")
	return template.String()
}
