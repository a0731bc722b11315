package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

func TestHelpListsCategoriesInTheOrderOfTheFlags(t *testing.T) {
	command := &cli.Command{
		Name: "copy",
		Flags: slices.Concat(
			inCategory("Source", switchFlag("zebra", "first"), listFlag("apple", "", "second")),
			[]cli.Flag{switchFlag("plain", "fourth")},
			inCategory("Archive", switchFlag("mango", "third")),
		),
	}
	command.CustomHelpTemplate = helpTemplate(command.Flags)

	var help strings.Builder
	app := &cli.App{Name: "replicate", Commands: []*cli.Command{command}, Writer: &help}
	if err := app.Run([]string{"replicate", "copy", "--help"}); err != nil {
		t.Fatal(err)
	}

	const want = `
OPTIONS:
   Source:
     --zebra        first
     --apple value  second

   Archive:
     --mango  third

   General:
     --plain     fourth
     --help, -h  show help
`
	if !strings.HasSuffix(help.String(), want) {
		t.Errorf("the help is\n%s\nand should end in%s", &help, want)
	}
}
