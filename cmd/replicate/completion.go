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
		Usage:     "print the completion script for bash, zsh or fish",
		ArgsUsage: "SHELL",
		Description: "source <(replicate completion bash)\n" +
			"source <(replicate completion zsh)\n" +
			"replicate completion fish | source",
		Action: completion,
	}
}

// choices lists the words for each flag, or command's argument, that takes one of a few.
var choices = map[string]string{
	"completion":      "bash zsh fish",
	"compression":     "none fast zstd",
	"isolation-level": "read_committed read_uncommitted",
	"log-format":      "text json",
	"log-level":       "debug info warn error",
}

// completed is a command or a flag. Its value is the command's argument, or the word after the flag.
type completed struct {
	Names       []string // As they are typed, the main one first.
	Usage       string
	Value, File bool
	Choices     string
	Flags       []completed
}

func completion(c *cli.Context) error {
	script, known := completionScripts[c.Args().First()]
	if !known {
		return usage(fmt.Errorf("there is no completion for %q; name bash, zsh or fish", c.Args().First()))
	}
	var all []completed
	for _, command := range c.App.VisibleCommands() {
		if command.Name != "help" {
			all = append(all, completedCommand(command))
		}
	}
	functions := template.FuncMap{
		"join": strings.Join,
		// Each of these escapes text for use between single quotes.
		"zsh":  strings.NewReplacer(`'`, `'\''`, `\`, `\\`, `[`, `\[`, `]`, `\]`, `:`, `\:`).Replace,
		"fish": strings.NewReplacer(`'`, `\'`, `\`, `\\`).Replace,
	}
	return template.Must(template.New("").Funcs(functions).Parse(script)).Execute(c.App.Writer, all)
}

func completedCommand(command *cli.Command) completed {
	one := completed{Names: []string{command.Name}, Usage: command.Usage, Value: command.ArgsUsage != "", Choices: choices[command.Name]}
	one.File = one.Value && one.Choices == ""
	flags := command.VisibleFlags()
	if !slices.Contains(flags, cli.HelpFlag) {
		flags = append(flags, cli.HelpFlag)
	}
	for _, flag := range flags {
		f := completed{Choices: choices[flag.Names()[0]]}
		for _, name := range flag.Names() {
			f.Names = append(f.Names, "--"[:min(2, len(name))]+name)
		}
		if documented, ok := flag.(cli.DocGenerationFlag); ok {
			f.Usage, f.Value = strings.ReplaceAll(documented.GetUsage(), "`", ""), documented.TakesValue()
		}
		if text, ok := flag.(*cli.StringFlag); ok {
			f.File = text.TakesFile
		}
		one.Flags = append(one.Flags, f)
	}
	return one
}

// The scripts list everything themselves, so pressing Tab runs nothing.
var completionScripts = map[string]string{"bash": bashCompletion, "zsh": zshCompletion, "fish": fishCompletion}

const bashCompletion = `{{define "value"}}{{if .File}}files=yes{{else}}words='{{.Choices}}'{{end}}{{end -}}
_replicate() {
	local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD-1]} words= files=
	# Bash splits --flag=value into three words.
	if [[ $word == = ]]; then
		word=
	elif [[ $before == = ]]; then
		before=${COMP_WORDS[COMP_CWORD-2]}
	fi
	if ((COMP_CWORD == 1)); then
		words='{{range .}}{{index .Names 0}} {{end}}--help --version'
	else
		case ${COMP_WORDS[1]} in
{{- range .}}
		{{index .Names 0}})
			case $before in
{{- range .Flags}}{{if .Value}}
			{{join .Names "|"}}) {{template "value" .}} ;;
{{- end}}{{end}}
			*)
				words='{{range .Flags}}{{index .Names 0}} {{end}}'
{{- if .Value}}
				[[ $word == -* ]] || {{template "value" .}}
{{- end}}
				;;
			esac
			;;
{{- end}}
		esac
	fi
	COMPREPLY=()
	if [[ $files ]]; then
		compopt -o default 2>/dev/null
	else
		COMPREPLY=($(compgen -W "$words" -- "$word"))
	fi
	return 0
}
complete -F _replicate replicate
`

const zshCompletion = `{{define "value"}}:value:{{if .File}}_files{{else if .Choices}}({{.Choices}}){{else}} {{end}}{{end -}}
#compdef replicate

_replicate() {
	if ((CURRENT == 2)); then
		local -a choices=(
{{- range .}}
			'{{index .Names 0}}:{{zsh .Usage}}'
{{- end}}
			'--help:show help'
			'--version:print the version'
		)
		_describe command choices
		return
	fi
	shift words
	((CURRENT--))
	case $words[1] in
{{- range .}}
	{{index .Names 0}})
		_arguments
{{- range $flag := .Flags}}{{range .Names}} \
			'*{{.}}{{if and $flag.Value (gt (len .) 2)}}={{end}}[{{zsh $flag.Usage}}]{{if $flag.Value}}{{template "value" $flag}}{{end}}'
{{- end}}{{end}}{{if .Value}} \
			'1{{template "value" .}}'{{end}}
		;;
{{- end}}
	esac
}

if [[ $funcstack[1] == _replicate ]]; then
	_replicate "$@"
else
	compdef _replicate replicate
fi
`

const fishCompletion = `{{define "value"}}{{if .File}} -F{{else if .Choices}} -a '{{.Choices}}'{{end}}{{end -}}
function __replicate_command_is
	set -l words (commandline -opc)
	test "$words[2]" = "$argv[1]"
end
complete -c replicate -f
complete -c replicate -n __replicate_command_is -l help -d 'show help'
complete -c replicate -n __replicate_command_is -l version -d 'print the version'
{{- range .}}{{$command := index .Names 0}}
complete -c replicate -n __replicate_command_is -a {{$command}} -d '{{fish .Usage}}'
{{- if .Value}}
complete -c replicate -n '__replicate_command_is {{$command}}'{{template "value" .}}
{{- end}}
{{- range .Flags}}
complete -c replicate -n '__replicate_command_is {{$command}}'
{{- range .Names}}{{if gt (len .) 2}} -l {{slice . 2}}{{else}} -s {{slice . 1}}{{end}}{{end}}
{{- if .Value}} -r{{if not .File}} -f{{end}}{{template "value" .}}{{end}} -d '{{fish .Usage}}'
{{- end}}
{{- end}}
`
