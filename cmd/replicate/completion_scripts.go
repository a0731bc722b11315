package main

// completionScripts holds a template for each shell, which is executed with a completionItem for each command.
// The scripts list everything themselves, so pressing Tab runs no program.
var completionScripts = map[string]string{"bash": bashCompletion, "zsh": zshCompletion, "fish": fishCompletion}

const bashCompletion = `{{define "value"}}{{if .TakesFile}}files=yes{{else}}words='{{.Choices}}'{{end}}{{end -}}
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
{{- range .Flags}}{{if .TakesValue}}
			{{join .Names "|"}}) {{template "value" .}} ;;
{{- end}}{{end}}
			*)
				words='{{range .Flags}}{{index .Names 0}} {{end}}'
{{- if .TakesValue}}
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

const zshCompletion = `{{define "value"}}:value:{{if .TakesFile}}_files{{else if .Choices}}({{.Choices}}){{else}} {{end}}{{end -}}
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
			'*{{.}}{{if and $flag.TakesValue (gt (len .) 2)}}={{end}}[{{zsh $flag.Usage}}]{{if $flag.TakesValue}}{{template "value" $flag}}{{end}}'
{{- end}}{{end}}{{if .TakesValue}} \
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

const fishCompletion = `{{define "value"}}{{if .TakesFile}} -F{{else if .Choices}} -a '{{.Choices}}'{{end}}{{end -}}
function __replicate_command_is
	set -l words (commandline -opc)
	test "$words[2]" = "$argv[1]"
end
complete -c replicate -f
complete -c replicate -n __replicate_command_is -l help -d 'show help'
complete -c replicate -n __replicate_command_is -l version -d 'print the version'
{{- range .}}{{$command := index .Names 0}}
complete -c replicate -n __replicate_command_is -a {{$command}} -d '{{fish .Usage}}'
{{- if .TakesValue}}
complete -c replicate -n '__replicate_command_is {{$command}}'{{template "value" .}}
{{- end}}
{{- range .Flags}}
complete -c replicate -n '__replicate_command_is {{$command}}'
{{- range .Names}}{{if gt (len .) 2}} -l {{slice . 2}}{{else}} -s {{slice . 1}}{{end}}{{end}}
{{- if .TakesValue}} -r{{if not .TakesFile}} -f{{end}}{{template "value" .}}{{end}} -d '{{fish .Usage}}'
{{- end}}
{{- end}}
`
