// Parses permission rules and matches them against tool call targets.
import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import type { Access } from '../api/tool.ts'
import { findRoutineCommand, ROUTINE_SUFFIX } from '../lib/access/routine-commands.ts'
import { listWordListPatterns } from '../lib/access/word-list.ts'
import { createUsageError, messageOf } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import { isInside } from '../lib/files/paths.ts'
import { expandBraces, expandWildcardVariants, matchesGlob, matchesWildcard } from './patterns.ts'
import { RULE_PATTERN } from './settings.ts'

export interface PermissionRule {
  text: string
  tool: string
  /** `undefined` if the rule applies to every call of the tool. */
  pattern?: string
  /** Variants of `pattern` with `*` as the only wildcard. Allow rules match commands against these. */
  wildcards: string[]
  /** Variants of `pattern` as shell globs. */
  globs: string[]
  /** Absolute path globs, including those that match a directory's contents. */
  paths: string[]
}

/** Escapes `?` and `[`, so that a directory named `[slug]` is not parsed as a character class. */
const escapeGlob = (directory: string): string => directory.replace(/[?[]/g, '[$&]')

/** In other agents, a leading slash means the project root. That applies here if the top-level directory is absent. */
function toProjectRelativeVariants(pattern: string): string[] {
  const [topDirectory] = /^\/[^/*?[{]+(?=\/|$)/.exec(pattern) ?? []
  return topDirectory && !existsSync(topDirectory) ? [pattern.slice(1)] : []
}

/** Returns `pattern` without quotes or special spaces. `git push *` and `git add:routine` cover the whole command. */
const listRestrictiveVariants = (pattern: string): string[] => [
  pattern,
  pattern.replace(/^(["'])(.*)\1$/, '$2'),
  pattern.replace(/\p{Zs}/gu, ' '),
  pattern.replace(/ \*$(?<= \S+ \*)|:routine$/, ':*'),
]

/** Prefixes `target` with the call's capability, if any. An approval of the plain target then does not cover it. */
export const qualifyTarget = (target: string, { capability }: Access): string =>
  capability ? `${capability}:${target}` : target

/** Resolves relative paths against `baseDirectory`. With `isRestrictive`, includes every plausible interpretation. */
export function parseRule(text: string, baseDirectory = '/', isRestrictive = false): PermissionRule {
  const [, tool, rawPattern] = RULE_PATTERN.exec(text.trim()) ?? []
  if (!tool) throw createUsageError(`Invalid rule "${text}". Expected TOOL or TOOL(GLOB), such as 'bash(git status*)'.`)
  const rule = { text, tool: tool.toLowerCase(), wildcards: [], globs: [], paths: [] }
  if (rawPattern === undefined) return rule
  if (!rawPattern.trim())
    throw createUsageError(`The rule ${text} has an empty pattern. To match every call, use ${tool}.`)
  const pattern = rawPattern
    .trim()
    .replace(/^(~|\$HOME|\$\{HOME\})(?=\/|$)/, () => paths.home)
    .replace(/^domain:/, '')
    .replace(/^network: +/, 'network:')
  try {
    const variants = isRestrictive ? listRestrictiveVariants(pattern) : [pattern]
    const wildcards = [...new Set(variants)].flatMap((variant) => expandWildcardVariants(variant.replace(/^\.\//, '')))
    const globs = wildcards
      .flatMap(expandBraces)
      .flatMap((glob) => (isRestrictive ? [glob, ...toProjectRelativeVariants(glob)] : glob))
    const absoluteGlobs = globs.flatMap((glob) => {
      const path = resolve(escapeGlob(baseDirectory), isRestrictive ? glob.replaceAll('\\', '/') : glob)
      return isRestrictive || glob.endsWith('/') ? [path, `${path.replace(/\/$/, '')}/*`] : [path]
    })
    if (isRestrictive) wildcards.push(...wildcards.flatMap(listWordListPatterns))
    return { ...rule, pattern, wildcards, globs, paths: absoluteGlobs }
  } catch (error) {
    throw createUsageError(`Invalid rule "${text}": ${messageOf(error)}.`)
  }
}

/** Returns the absolute path if `target` is a path. File tools list the absolute path in `aliases`. */
function resolveTargetPath(target: string, { aliases = [] }: Access, workspace: string): string | undefined {
  const absolutePath = target.startsWith('/')
    ? target
    : target === '.'
      ? workspace
      : `${workspace.replace(/\/$/, '')}/${target}`
  return aliases.includes(absolutePath) && (absolutePath !== target || !isInside(workspace, target))
    ? absolutePath
    : undefined
}

/** Returns whether a deny or ask rule applies. A match on any target or alias is sufficient. */
export function matchesRestrictiveRule(rule: PermissionRule, access: Access, workspace: string): boolean {
  if (rule.pattern === undefined) return true
  const { targets = [], aliases = [] } = access
  const plainNames = [...(targets.length > 0 ? targets : ['']), ...aliases]
  const names = access.capability
    ? [...plainNames, ...plainNames.map((name) => qualifyTarget(name, access))]
    : plainNames
  const matchesName = (name: string): boolean =>
    rule.wildcards.some((wildcard) => matchesWildcard(wildcard, name)) ||
    rule.globs.some((glob) => matchesGlob(glob, name))
  if (names.some(matchesName)) return true
  if (!targets.some((target) => resolveTargetPath(target, access, workspace))) return false
  return aliases.some((alias) => rule.paths.some((path) => matchesGlob(path, alias)))
}

/** Returns whether an allow rule matches `target`. Relative patterns are resolved against `baseDirectory`. */
export function matchesAllowRule(
  rule: PermissionRule,
  target: string,
  access: Access,
  workspace: string,
  baseDirectory: string,
): boolean {
  const { pattern } = rule
  const prefix = qualifyTarget('', access)
  if (!(pattern ?? '').startsWith(prefix)) return false
  if (pattern === undefined) return true
  const path = prefix ? undefined : resolveTargetPath(target, access, workspace)
  if (path === undefined) {
    if (pattern.replace(/^\.\//, '') === prefix + target) return true
    if (pattern.endsWith(ROUTINE_SUFFIX)) {
      const command = access.exact ? undefined : findRoutineCommand(target)
      return command !== undefined && pattern === prefix + command + ROUTINE_SUFFIX
    }
    // A relative pattern never matches an absolute target, which may be outside the workspace.
    const isInScope = pattern.startsWith('/') || !target.startsWith('/')
    return !access.exact && isInScope && rule.wildcards.some((wildcard) => matchesWildcard(wildcard, prefix + target))
  }
  if (resolve(baseDirectory, pattern) === path) return true
  // Brackets in a path are more often literal than a character class, so both interpretations are tested.
  const matchesPath = (glob: string): boolean => matchesWildcard(glob, path) || matchesGlob(glob, path)
  return !access.exact && rule.paths.some(matchesPath)
}
