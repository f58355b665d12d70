// Reads a project's Claude Code settings: its hooks, and its deny and ask rules, whose paths are converted.
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { attempt, messageOf } from '../lib/errors.ts'
import { readSmallFile } from '../lib/files/read.ts'
import { stripJsonComments } from '../lib/json/comments.ts'
import { isObject, type Json, parseJson } from '../lib/json/json.ts'
import { containsHomeDirectory, listProjectDirectories } from './project.ts'
import { RULE_PATTERN } from './settings.ts'

export const CLAUDE_SETTINGS_FILES = ['.claude/settings.json', '.claude/settings.local.json']

const MAX_FILE_MB = 1

/** The `hooks` setting of one file. `directory` is the project that defines it, and is unset for the user's config. */
export interface HookSource {
  file: string
  directory?: string
  events: unknown
}

/**
 * In Claude Code, `//path` is absolute, `/path` starts at the project, and a name without a slash matches at any depth.
 * `/path` is often meant as absolute, so both interpretations are returned.
 */
export function convertClaudeRule(text: string): string[] {
  const [, tool = '', pattern = ''] = RULE_PATTERN.exec(text.trim()) ?? []
  if (!pattern || !/^(Read|Edit|MultiEdit|Write)$/i.test(tool)) return [text]
  const name = tool.replace(/^Multi/i, '')
  if (/^\/(?!\/)/.test(pattern)) return [`${name}(.${pattern})`, `${name}(${pattern})`]
  return [/^[*~]|\/./.test(pattern) ? `${name}(${pattern})` : `${name}(**/${pattern})`]
}

/** Throws if `file` is not valid JSON. */
export function readSettingsJson(file: string): Json {
  let text: string
  try {
    text = readSmallFile(file, MAX_FILE_MB).text
  } catch (error) {
    throw new Error(`Cannot read ${file}: ${messageOf(error)}.`)
  }
  const settings = text.trim() ? parseJson(stripJsonComments(text), file) : {}
  return isObject(settings) ? settings : {}
}

/** Lists the hooks from the repository root down to `workspace`, trusted or not. The home directory is no project. */
export function listClaudeHooks(workspace: string): HookSource[] {
  return listProjectDirectories(workspace).flatMap((directory) => {
    const files = CLAUDE_SETTINGS_FILES.map((name) => join(directory, name)).filter((file) => existsSync(file))
    if (files.length === 0 || containsHomeDirectory(directory)) return []
    // `loadRestrictions` reports an invalid file.
    const settings = files.map((file) => attempt(() => readSettingsJson(file)) ?? {})
    if (Object.assign({}, ...settings).disableAllHooks === true) return []
    return files
      .map((file, index) => ({ file, directory, events: settings[index]?.hooks }))
      .filter(({ events }) => Object.keys(events ?? {}).length > 0)
  })
}
