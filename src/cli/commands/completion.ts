// Generates shell completion scripts from the flag and command tables. The scripts call "chat /completion list KIND"
// for dynamic candidates, and bind Alt-E to replace the command line with a --cmd suggestion.

import type { Completes } from '../../api/command.ts'
import { createUsageError } from '../../lib/errors.ts'
import type { App } from '../app.ts'
import { FLAG_ENTRIES, type FlagName } from '../flags.ts'
import { getCompletionCandidates } from '../repl/candidates.ts'
import type { AppCommand } from './command.ts'

const FLAG_COMPLETION_KINDS: Partial<Record<FlagName, Completes>> = {
  model: 'models',
  session: 'sessions',
  agent: 'agents',
  think: 'levels',
  tools: 'tools',
}
const LIST_CANDIDATES_COMMAND = 'chat -q /completion list'

const getFlagVariants = (name: string, shortName?: string): string[] => [
  `--${name}`,
  ...(shortName ? [`-${shortName}`] : []),
]
const quoteShellWord = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`

/** A tool file can use any characters in these names, and they are interpolated into the scripts unquoted. */
const hasShellSafeNames = ({ command, alias = '', completes = 'commands' }: AppCommand): boolean =>
  /^[\w-]+$/.test(command + alias + completes)

/** Returns the flags and commands whose argument can be completed, each with its completion kind. */
function getCompletionTriggers(commands: AppCommand[]): [words: string[], kind: Completes][] {
  const flagTriggers = FLAG_ENTRIES.map(([name, { short }]) => [
    getFlagVariants(name, short),
    FLAG_COMPLETION_KINDS[name],
  ])
  const commandTriggers = commands
    .filter(hasShellSafeNames)
    .map(({ command, alias, completes }) => [[`/${command}`, ...(alias ? [`/${alias}`] : [])], completes])
  return [...flagTriggers, ...commandTriggers].filter(([, kind]) => kind) as [string[], Completes][]
}

const formatCaseClauses = (commands: AppCommand[]): string =>
  getCompletionTriggers(commands)
    .map(([words, kind]) => `    ${words.join('|')}) kind=${kind} ;;`)
    .join('\n')

const createBashScript = (commands: AppCommand[]): string => `_chat() {
  local word=\${COMP_WORDS[COMP_CWORD]} kind= candidate prefix= line=\${COMP_LINE:0:COMP_POINT}
  # Bash splits a name such as /git:summary at its colons, and replaces only the last part.
  [[ \${line##* } == /*:* && $COMP_WORDBREAKS == *:* ]] && word=\${line##* } && prefix=\${word%:*}:
  case \${COMP_WORDS[COMP_CWORD-1]} in
${formatCaseClauses(commands)}
    -f|--file|-C|--workspace|--schema) return ;;
    *) case $word in
      -*) COMPREPLY=($(compgen -W '${FLAG_ENTRIES.map(([name]) => `--${name}`).join(' ')}' -- "$word")); return ;;
      /*) kind=commands ;;
      *) return ;;
    esac ;;
  esac
  COMPREPLY=()
  while IFS= read -r candidate; do
    [[ $candidate == "$word"* ]] && COMPREPLY+=("$(printf %q "\${candidate#"$prefix"}")")
  done < <(${LIST_CANDIDATES_COMMAND} $kind 2>/dev/null </dev/null)
}
complete -o default -F _chat chat
_chat_suggest() {
  local suggestion
  [[ $READLINE_LINE ]] && suggestion=$(chat -nq --no-save --cmd -- "$READLINE_LINE") || return
  READLINE_LINE=$suggestion READLINE_POINT=\${#suggestion}
}
# Bash 3 has no READLINE_LINE. There, Alt-E submits the line as a comment, and recalls the suggestion from the history.
_chat_suggest_from_history() {
  local entry=$(HISTTIMEFORMAT= history 1) suggestion
  [[ $entry == *'_chat_suggest_from_history #'?* ]] || return
  entry=\${entry#*'#'}
  suggestion=$(chat -nq --no-save --cmd -- "$entry") || suggestion=$entry
  history -s -- "$suggestion"
}
if [[ $- == *i* && $BASH_VERSION != [123].* ]]; then
  bind -x '"\\ee": _chat_suggest'
elif [[ $- == *i* ]] && shopt -q interactive_comments; then
  bind -m emacs '"\\C-x[": beginning-of-line'
  bind -m emacs '"\\C-x]": previous-history'
  bind -m emacs '"\\ee": "\\C-x[_chat_suggest_from_history #\\C-m\\C-x]"'
fi
`

const createZshScript = (commands: AppCommand[]): string => `_chat() {
  local kind=
  local -a flags=(
${FLAG_ENTRIES.map(([name, { description }]) => `    ${quoteShellWord(`--${name}:${description}`)}`).join('\n')}
  )
  case $words[CURRENT-1] in
${formatCaseClauses(commands)}
    -f|--file|-C|--workspace|--schema) ;;
    *) case $PREFIX in
      -*) _describe flag flags; return ;;
      /*) kind=commands ;;
    esac ;;
  esac
  [[ $kind ]] && compadd -- \${(f)"$(${LIST_CANDIDATES_COMMAND} $kind 2>/dev/null </dev/null)"} || _files
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }
compdef _chat chat
_chat_suggest() {
  local suggestion
  [[ $BUFFER ]] && suggestion=$(chat -nq --no-save --cmd -- "$BUFFER") && BUFFER=$suggestion && CURSOR=$#BUFFER
  zle reset-prompt
}
zle -N _chat_suggest
bindkey '\\ee' _chat_suggest
`

function createFishScript(commands: AppCommand[]): string {
  const flagLines = FLAG_ENTRIES.map(([name, { short, value, description }]) => {
    const kind = FLAG_COMPLETION_KINDS[name]
    const valueOptions = kind ? ` -x -a '(${LIST_CANDIDATES_COMMAND} ${kind})'` : value ? ' -r' : ''
    return `complete -c chat -l ${name}${short ? ` -s ${short}` : ''}${valueOptions} -d ${quoteShellWord(description)}`
  })
  const commandLines = getCompletionTriggers(commands)
    .filter(([[word]]) => word?.startsWith('/'))
    .map(
      ([words, kind]) =>
        `complete -c chat -f -n '__fish_seen_subcommand_from ${words.join(' ')}' -a '(${LIST_CANDIDATES_COMMAND} ${kind})'`,
    )
  return `${[...flagLines, ...commandLines].join('\n')}
complete -c chat -f -n 'test (count (commandline -opc)) = 1; and string match -q "/*" -- (commandline -ct)' -a '(${LIST_CANDIDATES_COMMAND} commands)'
function _chat_suggest
  set -l suggestion (chat -nq --no-save --cmd -- (commandline | string collect) | string collect)
  test -n "$suggestion"; and commandline -r -- $suggestion
  commandline -f repaint
end
bind \\ee _chat_suggest
`
}

export const createCompletionCommand = (getCommands: (app: App) => AppCommand[]): AppCommand => ({
  command: 'completion',
  description: 'Print the completion script for bash, zsh or fish',
  args: {
    shell: { description: 'bash, zsh or fish', required: true },
    kind: { description: 'Candidate kind for "/completion list", which the scripts call' },
  },
  usage: 'SHELL',
  completes: 'shells',
  async run([shell = '', kind = ''], app) {
    const commands = getCommands(app)
    if (shell === 'list') return (await getCompletionCandidates(app, commands, kind)).join('\n')
    const createScript = new Map(
      Object.entries({ bash: createBashScript, zsh: createZshScript, fish: createFishScript }),
    ).get(shell)
    if (!createScript) throw createUsageError(`Unsupported shell "${shell}". Expected bash, zsh or fish.`)
    return createScript(commands)
  },
})
