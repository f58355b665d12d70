// Loads the deny and ask rules of the project files that are not otherwise applied: an outer or untrusted `.chat`, and
// Claude Code's settings. They need no trust, because they can only restrict.
import { existsSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { messageOf } from '../lib/errors.ts'
import { isObject, type Json } from '../lib/json/json.ts'
import { findDeclaredKey } from '../lib/schema/schema.ts'
import { CLAUDE_SETTINGS_FILES, convertClaudeRule, readSettingsJson } from './claude-settings.ts'
import type { RawRule } from './config.ts'
import { listProjectDirectories } from './project.ts'
import { parseRule } from './rules.ts'
import { readYamlFile } from './yaml-file.ts'

const CHAT_CONFIG_FILE = '.chat/config.yaml'

/** Ignores the case of `key`, as validation does once the project is trusted. */
const getField = (fields: Json, key: string): unknown => fields[findDeclaredKey(Object.keys(fields), key) ?? key]

async function readPermissions(file: string): Promise<unknown> {
  if (!file.endsWith(CHAT_CONFIG_FILE)) return readSettingsJson(file).permissions
  // Opening a FIFO would block.
  return statSync(file).isFile() ? getField((await readYamlFile(file)) ?? {}, 'permissions') : undefined
}

/** An invalid file or rule is reported to `warn` and skipped, so that it cannot disable the others or stop the run. */
async function loadFileRules(base: string, name: string, warn: (message: string) => void): Promise<RawRule[]> {
  const source = join(base, name)
  const isForeign = name !== CHAT_CONFIG_FILE
  const permissions = await readPermissions(source).catch((error) =>
    warn(`${messageOf(error)} Its deny and ask rules are not applied${isForeign ? ', and its hooks do not run' : ''}.`),
  )
  if (!isObject(permissions)) return []
  function isValidRule(text: string): boolean {
    try {
      return Boolean(parseRule(text, base, true))
    } catch (error) {
      warn(`A rule in ${source} is not applied. ${messageOf(error)}`)
      return false
    }
  }
  return (['ask', 'deny'] as const).flatMap((level) =>
    [getField(permissions, level) ?? []]
      .flat()
      .map((rule) => (typeof rule === 'string' ? rule : JSON.stringify(rule)))
      .flatMap((text) => (isForeign ? convertClaudeRule(text) : text))
      .filter(isValidRule)
      .map((text) => ({ text, level, source, base, isForeign })),
  )
}

/** Returns the rules of each directory from the repository root down to `workspace`, except those of `loadedFiles`. */
export async function loadRestrictions(
  workspace: string,
  loadedFiles: string[],
  warn: (message: string) => void,
): Promise<RawRule[]> {
  const rules: RawRule[] = []
  for (const directory of listProjectDirectories(workspace)) {
    for (const name of [CHAT_CONFIG_FILE, ...CLAUDE_SETTINGS_FILES]) {
      const file = join(directory, name)
      if (existsSync(file) && !loadedFiles.includes(file))
        for (const rule of await loadFileRules(directory, name, warn)) rules.push(rule)
    }
  }
  return rules
}
