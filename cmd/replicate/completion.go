package main

import (
	"fmt"
	"slices"
	"strings"
	"text/template"

	"github.com/urfave/cli/v2"
)

func completionCommand() *cli.Command {
	return &cli.Command{
		Name:      "completion",
		Usage:     "print the script that makes Tab complete commands and flags in bash, zsh or fish",
		ArgsUsage: "SHELL",
		Description: "source <(replicate completion bash)\n" +
			"source <(replicate completion zsh)\n" +
			"replicate completion fish | source",
		Action: printCompletionScript,
	}
}

// completionChoices lists the words for each flag, or each command's argument, that takes one of a few.
var completionChoices = map[string]string{
	"completion":      "bash zsh fish",
	"compression":     "none fast zstd",
	"isolation-level": "read_committed read_uncommitted",
	"log-format":      "text json",
	"log-level":       "debug info warn error",
}

// completionItem is a command or a flag. Its value is the command's argument, or the word after the flag.
type completionItem struct {
	Names      []string // As they are typed, the main name first.
	Usage      string
	TakesValue bool
	TakesFile  bool             // The value is a path.
	Choices    string           // The possible values, separated by spaces, if there are only a few.
	Flags      []completionItem // Only a command has flags.
}

var completionFunctions = template.FuncMap{
	"join": strings.Join,

	// Each of these escapes text for use between that shell's single quotes.
	"zsh":  strings.NewReplacer(`'`, `'\''`, `\`, `\\`, `[`, `\[`, `]`, `\]`, `:`, `\:`).Replace,
	"fish": strings.NewReplacer(`'`, `\'`, `\`, `\\`).Replace,
}

func printCompletionScript(c *cli.Context) error {
	shell := c.Args().First()
	script, known := completionScripts[shell]
	if !known {
		return usage(fmt.Errorf("there is no completion for %q; name bash, zsh or fish", shell))
	}

	var items []completionItem
	for _, command := range c.App.VisibleCommands() {
		if command.Name != "help" {
			items = append(items, completionOfCommand(command))
		}
	}

	parsed := template.Must(template.New(shell).Funcs(completionFunctions).Parse(script))
	return parsed.Execute(c.App.Writer, items)
}

func completionOfCommand(command *cli.Command) completionItem {
	item := completionItem{
		Names:      []string{command.Name},
		Usage:      command.Usage,
		TakesValue: command.ArgsUsage != "",
		Choices:    completionChoices[command.Name],
	}
	item.TakesFile = item.TakesValue && item.Choices == ""

	// The parser has added --help only to the command that is running.
	flags := command.VisibleFlags()
	if !slices.Contains(flags, cli.HelpFlag) {
		flags = append(flags, cli.HelpFlag)
	}
	for _, flag := range flags {
		item.Flags = append(item.Flags, completionOfFlag(flag))
	}
	return item
}

func completionOfFlag(flag cli.Flag) completionItem {
	item := completionItem{Choices: completionChoices[longName(flag)]}
	for _, name := range flag.Names() {
		dashes := "--"
		if len(name) == 1 {
			dashes = "-"
		}
		item.Names = append(item.Names, dashes+name)
	}

	if documented, ok := flag.(cli.DocGenerationFlag); ok {
		item.Usage = strings.ReplaceAll(documented.GetUsage(), "`", "")
		item.TakesValue = documented.TakesValue()
	}
	if stringFlag, ok := flag.(*cli.StringFlag); ok {
		item.TakesFile = stringFlag.TakesFile
	}
	return item
}
