// The rules of .gitignore, .ignore and .git/info/exclude.
import { existsSync, lstatSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import type { Ignore } from 'ignore'
import { attempt } from '../errors.ts'
import { ensureTrailingSlash, isInside } from '../files/paths.ts'
import { resolveGitDirectories } from '../git.ts'
import { runWithTimeoutSync } from '../scheduling.ts'
import { MB } from '../size.ts'
import { decodeText } from '../text/encoding.ts'

/** The rules of each ancestor directory of a file, nearest first. `directory` ends in a slash. */
export type IgnoreRules = { directory: string; patterns: Ignore; prefilter: RegExp; runMatch: MatchRunner }[]

/** Runs `callback` for one directory's rules, with a timeout if they are complex. */
type MatchRunner = <Result>(callback: () => Result) => Result

const RULE_TIMEOUT_SECONDS = 1
const MAX_SIMPLE_RULE_WILDCARDS = 3
const MAX_SIMPLE_RULE_LENGTH = 1000
const MIN_SUFFIX_LENGTH = 3

interface IgnoreLoader {
  /** Returns the rules that apply in `directory`, given `parentRules`. `hasEntry` tests whether it contains a name. */
  getDirectoryRules(directory: string, parentRules: IgnoreRules, hasEntry: (name: string) => boolean): IgnoreRules
  /** Returns the rules of ancestor directories, up to the repository root or, outside a repository, `workspace`. */
  getInheritedRules(startDirectory: string, workspace: string): IgnoreRules
}

/** Like git, does not follow a symlink to an ignore file. */
function readIgnoreFile(path: string): string {
  const stats = attempt(() => lstatSync(path))
  if (!stats?.isFile()) return ''
  if (stats.size > MB) throw new Error(`${path} exceeds the 1 MB limit for an ignore file.`)
  return attempt(() => decodeText(readFileSync(path)).text) ?? ''
}

/** Applies a timeout only if a rule is long or has many wildcards, since a timeout costs more than a typical match. */
function createMatchRunner(directory: string, text: string): MatchRunner {
  const isComplexRule = (line: string): boolean =>
    line.length > MAX_SIMPLE_RULE_LENGTH ||
    (!line.startsWith('#') && (line.match(/\*+/g)?.length ?? 0) > MAX_SIMPLE_RULE_WILDCARDS)
  if (!text.split('\n').some(isComplexRule)) return (callback) => callback()
  const timeoutMessage = `A rule in an ignore file in ${directory} timed out after ${RULE_TIMEOUT_SECONDS} s. Use fewer * wildcards in it.`
  return (callback) => runWithTimeoutSync(callback, RULE_TIMEOUT_SECONDS, timeoutMessage)
}

const readGitExcludes = (repository: string): string =>
  readIgnoreFile(join(resolveGitDirectories(repository)[1], 'info/exclude'))

/**
 * Returns a regular expression that matches a superset of the paths that the rules in `text` match. Testing a typical
 * file's 300 rules individually would dominate the search time. It uses each rule's literal suffix or, if that is
 * short, its longest literal segment. A class such as `[ch]` matches any character.
 */
export function createIgnorePrefilter(text: string): RegExp {
  const lines = text.split('\n').filter((line) => line.trim() && !line.startsWith('#'))
  const alternatives = lines.map((line) => {
    const simplifiedRule = line
      .trim()
      .replace(/^!/, '')
      .replace(/(?<!\\)\[\w+\]/g, '\0')
    const segments = simplifiedRule.split(/[*?]|\\.?|\[.*/s).map((segment) => segment.replace(/^\/|\/$/g, ''))
    const suffix = segments.at(-1) ?? ''
    const longestSegment = segments.reduce((bestSegment, segment) =>
      segment.length >= bestSegment.length ? segment : bestSegment,
    )
    // A longer segment is often a directory, which every path below it contains.
    const literal = suffix.length >= MIN_SUFFIX_LENGTH ? suffix : longestSegment
    const source = literal.split('\0').map(RegExp.escape).join('.')
    return literal === suffix ? `${source}[\\s/]*$` : source
  })
  return new RegExp(alternatives.join('|') || '^$', 's')
}

/** A directory `path` must end in a slash. */
export function isIgnored(path: string, rules: IgnoreRules): boolean {
  for (const { directory, patterns, prefilter, runMatch } of rules) {
    const relativePath = path.slice(directory.length)
    if (!prefilter.test(relativePath)) continue
    const { ignored, unignored } = runMatch(() => patterns.test(relativePath))
    if (ignored || unignored) return ignored
  }
  return false
}

export async function createIgnoreLoader(): Promise<IgnoreLoader> {
  const { default: ignore } = await import('ignore')
  const createMatcher = () => ignore({ ignorecase: false })

  function getDirectoryRules(
    directory: string,
    parentRules: IgnoreRules,
    hasEntry: (name: string) => boolean,
  ): IgnoreRules {
    const isRepository = hasEntry('.git')
    const rules = isRepository ? [] : parentRules.map((layer) => unignoreDirectory(directory, layer))
    const texts = ['.gitignore', '.ignore'].filter(hasEntry).map((name) => readIgnoreFile(directory + name))
    if (isRepository) texts.unshift(readGitExcludes(directory))
    if (texts.length === 0) return rules
    const text = texts.join('\n')
    const runMatch = createMatchRunner(directory, text)
    const layer = runMatch(() => ({
      directory,
      runMatch,
      patterns: createMatcher().add(text),
      prefilter: createIgnorePrefilter(text),
    }))
    return [layer, ...rules]
  }

  /** An ignored directory is entered if it is the search root or a nearer rule re-includes it. Includes its files. */
  function unignoreDirectory(directory: string, layer: IgnoreRules[number]): IgnoreRules[number] {
    const path = directory.slice(layer.directory.length)
    if (!isIgnored(directory, [layer])) return layer
    const patterns = createMatcher()
      .add(layer.patterns)
      .add([`!/${path.replace(/[\\*?[]/g, '\\$&')}`])
    return { ...layer, patterns }
  }

  function getInheritedRules(startDirectory: string, workspace: string): IgnoreRules {
    let parents: string[] = []
    for (let directory = startDirectory; !existsSync(join(directory, '.git')); directory = dirname(directory)) {
      if (directory === '/') {
        parents = parents.filter((parent) => isInside(workspace, parent))
        break
      }
      parents.unshift(dirname(directory))
    }
    return parents
      .map(ensureTrailingSlash)
      .reduce<IgnoreRules>(
        (rules, directory) => getDirectoryRules(directory, rules, (name) => existsSync(directory + name)),
        [],
      )
  }

  return { getDirectoryRules, getInheritedRules }
}
