// Registers the secrets of all profiles and servers, because even unused ones can appear in tool output.
import { attempt } from '../lib/errors.ts'
import { readOptionalFile } from '../lib/files/read.ts'
import { tryParseJson } from '../lib/json/json.ts'
import type { Env } from './env.ts'
import { isSecretName, registerArgumentSecrets, registerIfSecret, registerSecret } from './secrets.ts'

const JSON_STRING_PATTERN = /(?:"([^"\n]*)"\s*:\s*)?("(?:[^"\\\n]|\\.)*")/g

export function registerConfigSecrets(value: unknown, name: string, env: Env): void {
  // A profile's `body` is sent verbatim, and has non-secret fields such as `prompt_cache_key`.
  if (name === 'body') return
  if (typeof value === 'object' && value !== null) {
    for (const [key, item] of Object.entries(value)) registerConfigSecrets(item, key, env)
    const args = Array.isArray(value) ? value.filter((item) => typeof item === 'string') : []
    for (const [index, argument] of args.entries()) registerArgumentSecrets(argument, args[index - 1])
  } else if (typeof value === 'string') {
    const variables = [...value.matchAll(/\{(?:env:|input:)?(\w+)/g)].map((match) => match[1] as string)
    if (variables.length === 0) registerIfSecret(name, value)
    for (const variable of variables) {
      if (isSecretName(name) && /^(api[-_]?key|authorization|x-.*)$/i.test(name))
        registerSecret(variable, env.peek(variable))
      else if (isSecretName(name) && !isSecretName(variable)) registerIfSecret(name, env.peek(variable))
      else registerIfSecret(variable, env.peek(variable))
    }
  }
}

/** Scans the string literals in `file` instead of parsing it, because the JSON may have comments or be truncated. */
export function registerFileSecrets(file: string, env: Env): void {
  const args: unknown[] = []
  for (const [, name, stringLiteral = ''] of attempt(() => readOptionalFile(file))?.matchAll(JSON_STRING_PATTERN) ??
    []) {
    if (name === undefined) args.push(tryParseJson(stringLiteral))
    else registerConfigSecrets(tryParseJson(stringLiteral), name, env)
  }
  registerConfigSecrets(args, '', env)
}
