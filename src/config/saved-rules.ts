// Per-project allow rules saved by the user. They are stored in the user's config directory, so no project can add any.
import { join } from 'node:path'
import { createUsageError } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import { readOptionalFile } from '../lib/files/read.ts'
import { createPrivateDirectory, replaceFile } from '../lib/files/write.ts'
import { isObject, parseJson } from '../lib/json/json.ts'
import type { RawRule } from './config.ts'
import { listProjectDirectories } from './project.ts'

const FORMAT_VERSION = 1

export const savedRulesFile = join(paths.config, 'allowed.json')

function readRulesByProject(): Record<string, string[]> {
  const text = readOptionalFile(savedRulesFile)
  if (!text?.trim()) return {}
  const storedData = parseJson(text, savedRulesFile)
  const { version, projects } = isObject(storedData) ? storedData : ({} as Record<string, unknown>)
  if (Number(version) > FORMAT_VERSION)
    throw createUsageError(`${savedRulesFile} has format version ${version}. Update chat to use it.`)
  const isRuleList = (rules: unknown): boolean =>
    Array.isArray(rules) && rules.every((rule) => typeof rule === 'string')
  if (isObject(projects) && Object.values(projects).every(isRuleList)) return projects as Record<string, string[]>
  throw createUsageError(
    `Invalid ${savedRulesFile}. Expected {"version": 1, "projects": {"DIRECTORY": ["RULE"]}}. Correct or delete it.`,
  )
}

const toAllowRules = (baseDirectory: string, ruleTexts: string[] = []): RawRule[] =>
  ruleTexts.map((text) => ({ text, level: 'allow', source: savedRulesFile, base: baseDirectory }))

/** Returns the rules saved for `workspace` and for its ancestor directories in the same repository. */
export function loadSavedRules(workspace: string): RawRule[] {
  const projects = readRulesByProject()
  return Object.keys(projects).length > 0
    ? listProjectDirectories(workspace).flatMap((directory) => toAllowRules(directory, projects[directory]))
    : []
}

export function saveRules(workspace: string, ruleTexts: string[]): RawRule[] {
  const projects = readRulesByProject()
  projects[workspace] = [...new Set([...(projects[workspace] ?? []), ...ruleTexts])]
  createPrivateDirectory(paths.config)
  replaceFile(savedRulesFile, Buffer.from(`${JSON.stringify({ version: FORMAT_VERSION, projects }, null, 2)}\n`), 0o600)
  return toAllowRules(workspace, ruleTexts)
}
