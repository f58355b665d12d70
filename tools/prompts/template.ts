// Substitutes arguments for a prompt's placeholders in one pass, so that argument text is never expanded.
import { basename, dirname } from 'node:path'
import type { SavedPrompt } from 'pipechat/kit'
import { getPlaceholders, type Placeholder, parseTemplate, type Template, type TemplateScope } from './parse.ts'

/** Matches `NAME=VALUE`, and fabric's `-v=#NAME:VALUE` and `--variable=NAME:VALUE`. */
const NAMED_ARGUMENT = /^(?:(?:-v|--variable)=#?([\w-]+):|([\w-]+)=)(.*)$/s
/** Whitespace that no prompt contains, so that it is invisible in a conversation's title. */
const INPUT_MARKER = '\u2005\u2006\u2005\u200a'

export interface Invocation {
  file: string
  projectRoot: string
  args: string[]
  /** The unsplit argument string. */
  rawText: string
}

export interface RenderedPrompt {
  message: string
  /** Set if stdin and attached files belong inside the message, instead of before it. */
  inputMarker?: string
  /** The names of the `NAME=VALUE` arguments that were substituted. */
  variableNames: Set<string>
  warnings: string[]
}

export const isPatternFile = (file: string, name: string): boolean =>
  basename(file) === 'system.md' && !/(^|:)system$/.test(name)

/** Extracts the named arguments for which `body` has `$NAME`, in upper case, or `{{NAME}}`. */
function splitArguments(args: string[], body: string): { variables: Map<string, string>; positionals: string[] } {
  const variables = new Map<string, string>()
  const positionals: string[] = []
  for (let index = 0; index < args.length; index++) {
    const isSplitFlag = /^(-v|--variable)$/.test(args[index] ?? '')
    const argument = args.slice(index, index + (isSplitFlag ? 2 : 1)).join('=')
    const [, flagName, name = flagName ?? '', value = ''] = NAMED_ARGUMENT.exec(argument) ?? []
    const isCodexName = /^(?!ARGUMENTS$)[A-Z][A-Z\d_]*$/.test(name) && new RegExp(`\\$${name}(?!\\w)`).test(body)
    if (isCodexName || (name && name !== 'input' && body.includes(`{{${name}}}`))) {
      variables.set(name, value)
      if (isSplitFlag) index++
    } else positionals.push(args[index] ?? '')
  }
  return { variables, positionals }
}

/** Whether the prompt cannot run without an argument for `placeholder`. */
function isRequired(placeholder: Placeholder, { hint, isZeroBased }: Template, { settings }: SavedPrompt): boolean {
  if (placeholder.fallback !== undefined) return false
  if (placeholder.kind === 'variable') return hint?.named.get(placeholder.name) === true
  if (placeholder.kind === 'positional')
    return hint ? hint.positionals[placeholder.index] === true : !isZeroBased && !placeholder.isNamed
  // A script consumes structured output, and would not notice an answer to an incomplete prompt.
  const hasOutputFormat = Boolean(settings.check || settings.code || settings.cmd || settings.schema)
  return placeholder.kind === 'all' && (hint ? hint.positionals[0] === true : hasOutputFormat)
}

function describeMissingArgument(placeholder: Placeholder, { argumentHint }: SavedPrompt): string {
  const { lineNumber, rawText } = placeholder
  const name = rawText.replace(/[${}]/g, '')
  const prefix = `line ${lineNumber}:`
  if (placeholder.kind === 'variable') return `${prefix} ${rawText} has no value. Pass ${name}=VALUE`
  const reason =
    placeholder.kind === 'positional' ? `argument ${placeholder.index + 1} is missing` : 'no argument was given'
  const fix = argumentHint
    ? `Expected: ${argumentHint}`
    : `In the file, \${${name}:-} makes it optional, and \\$${name} is a literal`
  return `${prefix} ${reason} for $${name}. ${fix}`
}

/** Returns a usage string such as `ARG1 [ARG2]`. */
export function formatPromptUsage(prompt: SavedPrompt, isPattern: boolean): string {
  if (prompt.argumentHint) return prompt.argumentHint
  const template = parseTemplate(prompt, { variableNames: new Set(), constants: new Map(), isPattern })
  const requiredByLabel = new Map<string, boolean>()
  for (const placeholder of getPlaceholders(template)) {
    const label = placeholder.kind === 'positional' ? `ARG${placeholder.index + 1}` : 'TEXT…'
    requiredByLabel.set(label, requiredByLabel.get(label) || isRequired(placeholder, template, prompt))
  }
  const labels = [...requiredByLabel.keys()].sort().map((label) => (requiredByLabel.get(label) ? label : `[${label}]`))
  return labels.join(' ') || '[TEXT…]'
}

/** Explains why arguments are appended to a prompt in which `$1` occurs. */
function describeLiteralPositional({ literalPositionals }: Template): string[] {
  const token = literalPositionals.find(({ digit, line }) => digit === 1 && line.block)
  return token
    ? [
        `line ${token.line.lineNumber}: $1 is part of the code, so the arguments are appended. Use \${1} for a placeholder`,
      ]
    : []
}

/** Arguments that no placeholder uses are appended to the text. */
export function renderTemplate(prompt: SavedPrompt, isPattern: boolean, invocation: Invocation): RenderedPrompt {
  const { file, projectRoot, args, rawText } = invocation
  const { variables, positionals } = splitArguments(args, prompt.body)
  const constants = new Map(Object.entries({ CLAUDE_SKILL_DIR: dirname(file), CLAUDE_PROJECT_DIR: projectRoot }))
  const scope: TemplateScope = { variableNames: new Set(variables.keys()), constants, isPattern }
  const template = parseTemplate(prompt, scope)
  const placeholders = getPlaceholders(template)

  const usedIndexes = new Set(placeholders.flatMap((part) => (part.kind === 'positional' ? part.index : [])))
  const usesAllArguments = placeholders.some(({ kind }) => kind === 'all')
  const hasOnlyFreeText = usedIndexes.size === 0 && variables.size === 0
  const unusedText = hasOnlyFreeText ? rawText : positionals.filter((_, index) => !usedIndexes.has(index)).join(' ')
  const trailingText = usesAllArguments || !unusedText.trim() ? '' : unusedText
  const warnings = new Map<string, string>()

  function resolveArgument(placeholder: Placeholder, argument: string | undefined): string {
    if (argument?.trim()) return argument
    // An empty argument counts as missing, because a shell expands an unset variable to an empty string.
    const isUnintended = !template.hint && placeholder.fallback === undefined
    if (isRequired(placeholder, template, prompt) || (isUnintended && argument !== undefined))
      throw new Error(describeMissingArgument(placeholder, prompt))
    const { rawText: name, lineNumber } = placeholder
    if (isUnintended && !warnings.has(name)) warnings.set(name, `line ${lineNumber}: no argument was given for ${name}`)
    // Without a hint, `$0` may be text.
    return placeholder.fallback ?? (isUnintended && /^\$\d/.test(name) ? name : '')
  }

  const inputPlaceholder = placeholders.find(({ kind }) => kind === 'input')
  const segments = template.parts.map((part) => {
    if (typeof part === 'string') return part
    if (part.kind === 'positional') return resolveArgument(part, positionals[part.index])
    if (part.kind === 'variable') return variables.get(part.name) ?? resolveArgument(part, undefined)
    if (part.kind === 'all') return resolveArgument(part, args.length > 0 ? rawText : undefined)
    return trailingText + (part === inputPlaceholder ? INPUT_MARKER : '')
  })
  if (!inputPlaceholder && trailingText) segments.push(`\n\n${trailingText}`)
  // A fabric pattern ends with a heading for the input.
  if (!inputPlaceholder && isPattern) segments.push(INPUT_MARKER)
  const codeWarnings =
    trailingText && placeholders.length === 0 && !isPattern ? describeLiteralPositional(template) : []
  return {
    message: segments.join(''),
    inputMarker: inputPlaceholder || isPattern ? INPUT_MARKER : undefined,
    variableNames: new Set([
      ...variables.keys(),
      ...(template.hint?.named.keys() ?? []),
      ...(prompt.argumentNames ?? []),
    ]),
    warnings: [...warnings.values(), ...codeWarnings],
  }
}
