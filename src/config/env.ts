import { join } from 'node:path'
import { createUsageError } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import { readOptionalFile } from '../lib/files/read.ts'
import { registerIfSecret } from './secrets.ts'

export interface EnvSource {
  name: string
  values: Record<string, string | undefined>
  /** The error message for each variable name whose parsed value is unusable. */
  validationErrors?: Map<string, string | undefined>
}

const ASSIGNMENT_PATTERN = /^[ \t]*(?:export[ \t]+)?([\w.-]+)(?:[ \t]*=|:[ \t])[ \t]*(.*)/gm
/** Matches `$(COMMAND)`, a command in backticks, `${OTHER}` or `$OTHER`, except in single quotes or a comment. */
const SHELL_SYNTAX_PATTERN = /^(?:"?`|"?\$[A-Za-z_]\w*"?\s*(?:#.*)?$|(?!')[^#]*\$(?:\(|\{\w))/

/** Variables that libraries and lazily loaded modules read from `process.env`. */
const EXPORTED_VARIABLES = ['HTTP_PROXY', 'HTTPS_PROXY', 'ALL_PROXY', 'NO_PROXY', 'HF_ENDPOINT', 'CHAT_NOTIFY']
/** Variables that are read before `.env` is. */
const STARTUP_VARIABLES = ['CHAT_SESSION', 'CHAT_DEBUG']

const SHELL_SYNTAX_MESSAGE =
  'contains a command substitution or variable reference, but the file is not evaluated by a shell. For an API key, ' +
  'use apiKeyCommand in a config.yaml profile. Otherwise use the literal value, in single quotes if it contains $.'
const AMBIGUOUS_HASH_MESSAGE =
  'contains an ambiguous #, which may start a comment. Quote the value, or add a space before the comment.'

/** A password may contain `$`, so mid-value `$NAME` is an error only if `isVariable(NAME)` is true. */
function validateRawValue(rawValue: string, isVariable: (name: string) => boolean): string | undefined {
  const referencedNames = rawValue.startsWith("'") ? [] : (rawValue.replace(/\s#.*/, '').match(/(?<=\$)\w+/g) ?? [])
  if (SHELL_SYNTAX_PATTERN.test(rawValue) || referencedNames.some(isVariable)) return SHELL_SYNTAX_MESSAGE
  return /^[^\s"'#][^\s#]*#\S/.test(rawValue) ? AMBIGUOUS_HASH_MESSAGE : undefined
}

/** Variable sources in descending precedence. API keys in `.env` stay out of `process.env`, so no child inherits them. */
export class Env {
  readonly sources: EnvSource[]

  constructor(sources: EnvSource[]) {
    this.sources = sources
  }

  findSource(name: string): EnvSource | undefined {
    return this.sources.find(({ values }) => values[name])
  }

  /** Returns the value without validating it, for callers that only inspect it. */
  peek(name: string): string | undefined {
    const value = this.findSource(name)?.values[name]
    registerIfSecret(name, value)
    return value
  }

  get(name: string): string | undefined {
    const source = this.findSource(name)
    const errorMessage = source?.validationErrors?.get(name.toUpperCase())
    if (errorMessage) throw createUsageError(`${name} in ${source?.name} ${errorMessage}`)
    return this.peek(name)
  }

  expand(text: string): string {
    return text.replace(/\$\{(\w+)(?::-([^}]*))?\}/g, (_, name: string, fallback?: string) => {
      const value = this.get(name) ?? fallback
      if (value !== undefined) return value
      throw createUsageError(`The variable ${name} is not set. Export it, or add it to ${join(paths.config, '.env')}.`)
    })
  }
}

export async function loadEnv(): Promise<Env> {
  const sources: EnvSource[] = [{ name: 'the environment', values: process.env }]
  // Child processes inherit these variables and may print them.
  for (const [name, value] of Object.entries(process.env)) registerIfSecret(name, value)
  for (const file of [join(paths.config, '.env'), join(paths.packageRoot, '.env')]) {
    let decodingError: string | undefined
    const text = readOptionalFile(file, undefined, (errorMessage) => {
      decodingError = errorMessage
    })
    if (text === undefined) continue
    const { parse } = await import('dotenv')
    const values = parse(text)
    for (const [name, value] of Object.entries(values)) {
      if (decodingError && value.includes('\ufffd')) throw createUsageError(decodingError)
      values[name.toUpperCase()] ??= value
      registerIfSecret(name, value)
    }
    const rawValues = new Map(
      [...text.matchAll(ASSIGNMENT_PATTERN)].map(([, name = '', value = '']) => [name.toUpperCase(), value]),
    )
    const isVariable = (name: string): boolean => Object.hasOwn(values, name) || Object.hasOwn(process.env, name)
    const validationErrors = new Map([...rawValues].map(([name, value]) => [name, validateRawValue(value, isVariable)]))
    sources.push({ name: file, values, validationErrors })
  }
  const env = new Env(sources)
  if (sources.length > 1) applyProcessVariables(env)
  return env
}

function applyProcessVariables(env: Env): void {
  for (const name of [...EXPORTED_VARIABLES, ...STARTUP_VARIABLES]) {
    const source = env.findSource(name)
    if (!source || Object.hasOwn(process.env, name) || Object.hasOwn(process.env, name.toLowerCase())) continue
    if (STARTUP_VARIABLES.includes(name))
      throw createUsageError(`${name} has no effect in ${source.name}. Remove it there, and export it in your shell.`)
    process.env[name] = env.get(name)
  }
}
