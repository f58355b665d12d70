// Reproduces the user's git settings in the sandbox. Git itself resolves includes, XDG paths and `GIT_CONFIG_*`.
import { statSync } from 'node:fs'
import { basename, isAbsolute, join, resolve } from 'node:path'
import type { Host } from 'pipechat'
import { attempt, home, isInside, stamp, userPath } from 'pipechat/kit'
import type { SandboxPolicy } from './backend.ts'
import type { ConfigCopies } from './config-copies.ts'
import { runGit } from './git.ts'
import { resolveRealPath } from './paths.ts'
import type { DirectoryScanner } from './scan.ts'
import { getUserConfigDirectory, isSystemPath, sandboxHome } from './system.ts'

/** The settings that name a pattern file, and the name of the default file in the user's git config directory. */
const PATTERN_FILE_SETTINGS = { 'core.excludesfile': 'ignore', 'core.attributesfile': 'attributes' }
const PATTERN_FILE_NAME = /ignore|exclude|attributes/i
const INCLUDE_KEY_PATTERN = /^include(if\..*)?\.path$/s

type GitSettings = Pick<SandboxPolicy, 'visiblePaths' | 'replacedPaths' | 'env'>

interface ConfigEntry {
  scope: string
  /** The file that contains the entry. Empty for an environment variable. */
  file: string
  key: string
  value: string
}

async function listConfigEntries(workspace: string): Promise<ConfigEntry[]> {
  const args = ['config', '--list', '--show-scope', '--show-origin', '-z']
  const fields = (await runGit(args, workspace, process.env).catch(() => '')).split('\0')
  const entries: ConfigEntry[] = []
  for (let index = 0; index + 2 < fields.length; index += 3) {
    const [scope = '', origin = '', setting = ''] = fields.slice(index, index + 3)
    const [key = '', ...valueLines] = setting.split('\n')
    const file = origin.startsWith('file:') ? origin.slice('file:'.length) : ''
    entries.push({ scope, file, key, value: valueLines.length > 0 ? valueLines.join('\n') : 'true' })
  }
  return entries
}

const quoteConfigText = (text: string): string => `"${text.replace(/["\\]/g, '\\$&').replaceAll('\n', '\\n')}"`

function formatConfigEntry({ key, value }: Pick<ConfigEntry, 'key' | 'value'>): string {
  const [section, ...subsectionParts] = key.split('.')
  const name = subsectionParts.pop()
  const subsection = subsectionParts.length > 0 ? ` ${quoteConfigText(subsectionParts.join('.'))}` : ''
  return `[${section}${subsection}]\n\t${name} = ${quoteConfigText(value)}\n`
}

export class GitSettingsReader {
  private readonly scanner: DirectoryScanner
  private readonly copies: ConfigCopies
  private cache?: { dependencies: string[]; fingerprint: string; settings: GitSettings }

  constructor(scanner: DirectoryScanner, copies: ConfigCopies) {
    this.scanner = scanner
    this.copies = copies
  }

  /** Returns the ignore and attribute files in effect. A repository's own config cannot expose an unrelated file. */
  private findPatternFiles(entries: ConfigEntry[]): { key: string; value: string }[] {
    return Object.entries(PATTERN_FILE_SETTINGS).flatMap(([key, defaultName]) => {
      const entry = entries.findLast((candidate) => candidate.key === key)
      if (entry && !/^(\/|~\/)/.test(entry.value)) return []
      const path = entry ? userPath(entry.value) : join(getUserConfigDirectory(), 'git', defaultName)
      const isFromRepository = entry?.scope === 'local' || entry?.scope === 'worktree'
      return isFromRepository && !PATTERN_FILE_NAME.test(basename(path)) ? [] : { key, value: path }
    })
  }

  private buildSettings(allEntries: ConfigEntry[], projectRoot: string, repositoryConfigs: string[]): GitSettings {
    const { scanner, copies } = this
    const exposableFiles = new Set(
      new Set(allEntries.map(({ file }) => file))
        .values()
        .filter((file) => isAbsolute(file) && scanner.canExpose(file)),
    )
    const entries = allEntries.filter(({ file }) => !isAbsolute(file) || exposableFiles.has(file))
    const selectEntries = (scope: string): ConfigEntry[] =>
      entries.filter((entry) => entry.scope === scope && !INCLUDE_KEY_PATTERN.test(entry.key))
    const patternFiles = this.findPatternFiles(entries).filter(
      ({ value: path }) =>
        attempt(() => statSync(path).isFile()) && scanner.canExpose(path) && !scanner.isSecret(resolveRealPath(path)),
    )
    const globalConfig = [...selectEntries('global'), ...patternFiles].map(formatConfigEntry).join('')
    const commandEntries = selectEntries('command').filter(
      (entry) => copies.sanitize(formatConfigEntry(entry)) === formatConfigEntry(entry),
    )
    const env: Record<string, string> =
      commandEntries.length > 0 ? { GIT_CONFIG_COUNT: `${commandEntries.length}` } : {}
    for (const [index, { key, value }] of commandEntries.entries())
      Object.assign(env, { [`GIT_CONFIG_KEY_${index}`]: key, [`GIT_CONFIG_VALUE_${index}`]: value })
    // The system config, and the files that it or the repository's config includes.
    const otherFiles = new Set(
      entries
        .filter(
          ({ scope, file }) =>
            scope !== 'global' &&
            isAbsolute(file) &&
            !repositoryConfigs.includes(file) &&
            !scanner.isSecret(resolveRealPath(file)),
        )
        .map(({ file }) => resolve(file)),
    )
    return {
      visiblePaths: patternFiles.map(({ value }) => value),
      replacedPaths: [
        ...[...otherFiles].flatMap((file) =>
          isSystemPath(file) || isInside(projectRoot, file) ? copies.replaceIfSensitive(file) : copies.provide(file),
        ),
        { path: join(sandboxHome, '.gitconfig'), source: copies.store(copies.sanitize(globalConfig)) },
      ],
      env,
    }
  }

  /** `repositoryConfigs` are the config files in git directories, which are sanitized separately. */
  async read({ workspace, projectRoot }: Host, repositoryConfigs: string[]): Promise<GitSettings> {
    const getFingerprint = (paths: string[]): string => paths.map(stamp).join()
    if (this.cache && this.cache.fingerprint === getFingerprint(this.cache.dependencies)) return this.cache.settings
    const entries = await listConfigEntries(workspace)
    const dependencies = [
      ...new Set([
        ...[join(home, '.gitconfig'), join(getUserConfigDirectory(), 'git/config'), ...repositoryConfigs],
        ...entries.map(({ file }) => file).filter(isAbsolute),
        ...this.findPatternFiles(entries).map(({ value }) => value),
      ]),
    ]
    this.cache = {
      dependencies,
      fingerprint: getFingerprint(dependencies),
      settings: this.buildSettings(entries, projectRoot, repositoryConfigs),
    }
    return this.cache.settings
  }
}
