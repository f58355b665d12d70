// Finds and validates skills: directories with a SKILL.md, in the Agent Skills format.
import { existsSync, readdirSync, statSync } from 'node:fs'
import { basename, delimiter, dirname, join } from 'node:path'
import type { Host } from '../../api/host.ts'
import { attempt, messageOf } from '../../lib/errors.ts'
import { userPath } from '../../lib/files/app-paths.ts'
import { followLinks } from '../../lib/files/paths.ts'
import { readSmallFile } from '../../lib/files/read.ts'
import { readFrontMatter } from '../../lib/formats/front-matter-fields.ts'
import { MB } from '../../lib/size.ts'
import { describeInvalidEncoding } from '../../lib/text/encoding.ts'
import { firstCharacters } from '../../lib/text/truncate.ts'
import { invalidBytesNote } from '../text/result.ts'
import { isCommandName } from './commands.ts'

const MAX_DEPTH = 4
const MAX_DIRECTORIES = 5000
const MAX_FILE_MEGABYTES = 1
/** The limit on the total size of all SKILL.md files, since all are loaded into memory. */
const MAX_TOTAL_MEGABYTES = 32
const MAX_NAME_LENGTH = 64
const MAX_DESCRIPTION_LENGTH = 1024

/** Syntax of other agents in the instructions, by the label under which it is reported. */
const UNSUPPORTED_SYNTAX = {
  '!`COMMAND`': /(^|\s)!`[^`\n]+`|^\s{0,8}```!/m,
  '$ARGUMENTS[N]': /\$ARGUMENTS\[/,
  '${CLAUDE_…} variables': /\$\{CLAUDE_(?!SKILL_DIR|PROJECT_DIR)/,
}

export interface Skill {
  name: string
  description: string
  path: string
  /** `manual`: omitted from the model's list. `shadowed`: another skill of the same name takes precedence. */
  status: 'ok' | 'manual' | 'shadowed' | 'skipped'
  /** Whether the user can run it as `/NAME`. */
  isCommand?: boolean
  /** The usage for `/help`. */
  argumentHint?: string
  problems: string[]
  /** The entry of `problems` about unsupported features, which is displayed when the skill is used. */
  unobeyed?: string
  body: string
}

/** Returns the directories to search for skills, in descending precedence. */
export function skillFolders(host: Host): string[] {
  const rawDirectories = host.env('SKILL_PATH')?.split(delimiter).filter(Boolean) ?? []
  const configuredDirectories = rawDirectories.map((directory) => userPath(directory, host.workspace))
  for (const directory of configuredDirectories) {
    if (!existsSync(directory)) host.warn(`SKILL_PATH contains ${directory}, which does not exist.`)
  }
  const { project, config } = host.paths
  const projectDirectories = project ? [project, join(project, '../.agents'), join(project, '../.claude')] : []
  return [
    ...[...projectDirectories, config].map((directory) => join(directory, 'skills')),
    ...(configuredDirectories.length > 0 ? configuredDirectories : [userPath('~/.agents/skills')]),
    ...host.folders('skills').toReversed(),
  ]
}

/** Returns every SKILL.md and every unreadable directory. Each skill adds one `stat` call to later runs. */
function findSkillFiles(directories: string[], host: Host): { path: string; error?: Error }[] {
  const skillFiles: { path: string; error?: Error }[] = []
  const visitedDirectories = new Set<string>()

  function visitDirectory(directory: string, depth: number): void {
    const realPath = followLinks(directory)
    if (visitedDirectories.has(realPath)) return
    visitedDirectories.add(realPath)
    if (visitedDirectories.size > MAX_DIRECTORIES) return
    const entries = readdirSync(directory, { withFileTypes: true }).sort((a, b) => (a.name < b.name ? -1 : 1))
    const manifest = entries.find(({ name }) => name.toLowerCase() === 'skill.md')
    if (manifest) skillFiles.push({ path: join(directory, manifest.name) })
    // A skill directory cannot contain nested skills, unless it is a search root.
    if (manifest && depth > 0) return
    host.dependOn(directory)
    if (depth === MAX_DEPTH) return
    for (const entry of entries) {
      if (entry.isFile() || entry.name.startsWith('.') || entry.name === 'node_modules') continue
      tryVisitDirectory(join(directory, entry.name), depth + 1)
    }
  }

  function tryVisitDirectory(path: string, depth: number): void {
    try {
      if (depth === 0 || statSync(path).isDirectory()) visitDirectory(path, depth)
    } catch (error) {
      skillFiles.push({ path, error: error as Error })
    }
  }

  for (const directory of directories) {
    if (existsSync(directory)) tryVisitDirectory(directory, 0)
    else host.dependOn(directory)
  }
  if (visitedDirectories.size > MAX_DIRECTORIES)
    host.warn(`The skill search stopped at the limit of ${MAX_DIRECTORIES} directories. Check SKILL_PATH.`)
  return skillFiles
}

/** YAML parses `[beta]` as a list and `2048` as a number, even where a string is intended. */
function toSingleLine(value: unknown): string {
  const text = value && typeof value === 'object' ? JSON.stringify(value) : String(value ?? '')
  return text.replace(/[\s\p{Cc}]+/gu, ' ').trim()
}

/** Whether `$0` or `$1` occurs outside code, where it is probably a placeholder. */
const hasNumberedPlaceholder = (body: string): boolean =>
  body
    .split('```')
    .some((text, index) => index % 2 === 0 && /(?<!\S)`?\$[01](?![.,]?\w)/.test(text.replace(/`[^`\n]{3,}`/g, '')))

async function loadSkill(path: string, host: Host): Promise<Skill> {
  const { text, isExact, encoding } = readSmallFile(path, MAX_FILE_MEGABYTES)
  const { fields, body, ignoredKeys } = await readFrontMatter(text, 'skill')
  const description = [fields.description, fields.when_to_use].map(toSingleLine).join(' ').trim()
  if (!description) throw new Error('it has no description. Put "description: …" between two --- lines at its top')
  const directoryName = basename(dirname(path))
  const name = toSingleLine(fields.name)
  const unsupportedSyntax = Object.entries(UNSUPPORTED_SYNTAX).filter(([, pattern]) => pattern.test(body))
  const unsupportedFeatures = [...ignoredKeys, ...unsupportedSyntax.map(([label]) => label)].map(toSingleLine)
  if (hasNumberedPlaceholder(body)) unsupportedFeatures.push('$0 to $9 as arguments')
  const unsupportedWarning =
    unsupportedFeatures.length > 0 ? `Unsupported features are ignored: ${unsupportedFeatures.join(', ')}.` : undefined
  const checks: [failed: boolean, problem: string][] = [
    [!isExact, `${describeInvalidEncoding('The file', encoding)}, so some characters are lost.`],
    [basename(path) !== 'SKILL.md', 'Other programs require the file name SKILL.md.'],
    [name !== directoryName, `The name should match the directory name, ${toSingleLine(directoryName)}.`],
    [!/^([a-z\d]+(-[a-z\d]+)*)?$/.test(name), 'The name should be lowercase letters, digits and single hyphens.'],
    [name.length > MAX_NAME_LENGTH, `The name is truncated to ${MAX_NAME_LENGTH} characters.`],
    [
      description.length > MAX_DESCRIPTION_LENGTH,
      `The description is truncated to ${MAX_DESCRIPTION_LENGTH} characters.`,
    ],
    [unsupportedWarning !== undefined, unsupportedWarning ?? ''],
  ]
  const finalName = firstCharacters(name || toSingleLine(directoryName), MAX_NAME_LENGTH).toWellFormed()
  return {
    name: finalName,
    description: firstCharacters(host.mask(description), MAX_DESCRIPTION_LENGTH).toWellFormed(),
    path,
    status: fields['disable-model-invocation'] ? 'manual' : 'ok',
    isCommand: isCommandName(finalName) && fields['user-invocable'] !== false,
    argumentHint: toSingleLine(fields['argument-hint']) || undefined,
    problems: checks.filter(([hasFailed]) => hasFailed).map(([, message]) => message),
    unobeyed: unsupportedWarning,
    body: isExact ? body.trim() : `${invalidBytesNote(encoding.toUpperCase())}\n${body.trim()}`,
  }
}

const createSkippedSkill = (directory: string, path: string, message: string): Skill => ({
  name: basename(directory),
  description: '',
  path,
  status: 'skipped',
  problems: [toSingleLine(message)],
  body: '',
})

/** Returns 0 for a file that exceeds the per-file limit, because it is never read. */
function getReadableSize(path: string): number {
  const size = attempt(() => statSync(path).size) ?? 0
  return size > MAX_FILE_MEGABYTES * MB ? 0 : size
}

/** Returns the skills in the order of `directories`. An invalid skill has the status `skipped`. */
export async function skillsIn(directories: string[], host: Host): Promise<Skill[]> {
  const skillFiles = findSkillFiles(directories, host)
  const skills: Skill[] = []
  const omittedPaths: string[] = []
  let availableBytes = MAX_TOTAL_MEGABYTES * MB
  for (const { path, error } of skillFiles) {
    host.dependOn(path)
    const byteCount = getReadableSize(path)
    if (error) skills.push(createSkippedSkill(path, path, messageOf(error)))
    else if (byteCount > availableBytes) omittedPaths.push(path)
    else {
      availableBytes -= byteCount
      skills.push(
        await loadSkill(path, host).catch((cause) => createSkippedSkill(dirname(path), path, messageOf(cause))),
      )
    }
  }
  const [firstOmittedPath] = omittedPaths
  if (!firstOmittedPath) return skills
  const message = `it and ${omittedPaths.length - 1} more exceed the total limit of ${MAX_TOTAL_MEGABYTES} MB for all skills`
  return [...skills, createSkippedSkill(dirname(firstOmittedPath), firstOmittedPath, message)]
}
