// Finds AGENTS.md and equivalent instruction files, and expands their imports.
import { existsSync, lstatSync, readdirSync, statSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import { isSecretPath } from '../lib/access/secret-files.ts'
import { attempt, messageOf } from '../lib/errors.ts'
import { paths, userPath } from '../lib/files/app-paths.ts'
import { followLinks, isInside } from '../lib/files/paths.ts'
import { readOptionalFile } from '../lib/files/read.ts'
import { MB } from '../lib/size.ts'
import { findImportReferences, type ImportReference } from './instruction-imports.ts'
import { containsHomeDirectory, listSuperprojectDirectories } from './project.ts'

const MAX_FILE_BYTES = 256 * 1024
const MAX_IMPORTS = 32
const MAX_IMPORTED_MB = 1
const MAX_LISTED_RULES = 20

/** In order of precedence. Only the first file found in a directory is loaded. */
const INSTRUCTION_FILE_NAMES = [
  'AGENTS.override.md',
  'AGENTS.md',
  'agents.md',
  'Agents.md',
  'AGENTS.MD',
  'CLAUDE.md',
  'Claude.md',
  'claude.md',
]
/** Ignored in the home directory, where it is Claude Code's user-level file and not a project file. */
const CLAUDE_INSTRUCTIONS_PATH = '.claude/CLAUDE.md'
/** Loaded in addition to the first of `INSTRUCTION_FILE_NAMES`. */
const LOCAL_INSTRUCTIONS_NAME = 'CLAUDE.local.md'
const CLAUDE_RULES_PATH = '.claude/rules'
const MARKDOWN_PATTERN = /\.md$/i
/** Data and source files are not imported, because only tool results are scanned for unknown secrets. */
const DOCUMENT_PATTERN = /\.(md|mdx|mdc|markdown|rst|adoc|txt)$|^(README|CONTRIBUTING)$/i

const hasDirectoryEntry = (path: string): boolean =>
  attempt(() => lstatSync(path, { throwIfNoEntry: false })) !== undefined

export const readPromptText = (file: string, warn: (message: string) => void): string | undefined =>
  readOptionalFile(file, undefined, warn)?.replaceAll('\r\n', '\n').trim()

export const formatInstructionsHeading = (file: string): string => `Instructions from ${file}:`

/** Loads the instruction files for one message. Each file is imported at most once. */
export class InstructionLoader {
  private readonly workspace: string
  private readonly warn: (message: string) => void
  private readonly canRead: (file: string) => boolean
  private readonly visitedFiles = new Set<string>()
  private importCount = 0
  private importedBytes = 0
  private cachedDirectories?: string[]

  constructor(workspace: string, warn: (message: string) => void, canRead: (file: string) => boolean) {
    this.workspace = workspace
    this.warn = warn
    this.canRead = canRead
  }

  /** Computed lazily, because most directories that tools access have no instruction file. */
  private get directories(): string[] {
    this.cachedDirectories ??= listSuperprojectDirectories(this.workspace)
    return this.cachedDirectories
  }

  private get root(): string {
    return this.directories[0] ?? this.workspace
  }

  /** Loads the user's AGENTS.md, then the project's files from the project root down to the workspace. */
  loadWorkspaceInstructions(): string[] {
    const userFiles = [join(paths.config, 'AGENTS.md')].filter(existsSync)
    const projectFiles = this.directories.flatMap((directory) => this.findFiles(directory))
    const files = new Set([...userFiles, ...projectFiles])
    for (const file of files) this.visitedFiles.add(followLinks(file))
    const texts = [...files].map((file) => this.loadFile(file, userFiles.includes(file) ? '/' : this.root))
    for (const directory of this.directories) this.reportUnloadedFiles(directory)
    return texts
  }

  /** Returns the real paths of the instruction files to load for `directory`. */
  findFiles(directory: string): string[] {
    const localFiles = [join(directory, LOCAL_INSTRUCTIONS_NAME)].filter(hasDirectoryEntry)
    return [...this.listCandidates(directory).slice(0, 1), ...localFiles]
      .filter((path) => this.acceptOrWarn(path, this.getSkipReason(followLinks(path), this.root)))
      .map((path) => followLinks(path))
  }

  /** Returns the content of `file` with a heading. Imported files must be inside `root`. */
  loadFile(file: string, root = this.root): string {
    return `${formatInstructionsHeading(file)}\n\n${this.expandImports(followLinks(file), root)}`
  }

  private listCandidates(directory: string): string[] {
    return [...INSTRUCTION_FILE_NAMES, CLAUDE_INSTRUCTIONS_PATH]
      .map((name) => join(directory, name))
      .filter(hasDirectoryEntry)
      .filter((path) => !(path.endsWith(CLAUDE_INSTRUCTIONS_PATH) && containsHomeDirectory(directory)))
  }

  /** Whether the loaded text lacks the content of `path`. A copy of `loadedPath` or a pointer to it has none. */
  private hasUnloadedText(path: string, loadedPath: string): boolean {
    const readText = (file: string): string | undefined =>
      this.getSkipReason(followLinks(file), this.root) ? undefined : attempt(() => readPromptText(file, () => {}))
    if (this.visitedFiles.has(followLinks(path))) return false
    const text = readText(path)
    if (text === undefined) return true
    const isUniqueContent = (line: string): boolean => !/^(#|\s*$)/.test(line) && !line.includes(basename(loadedPath))
    return text !== readText(loadedPath) && text.split('\n').some(isUniqueContent)
  }

  /** Warns about the shadowed files and the rules in `directory`. Call it after loading that directory's files. */
  reportUnloadedFiles(directory: string): void {
    const [loadedPath = '', ...otherPaths] = this.listCandidates(directory)
    // Replacing the other files is the purpose of an override.
    const shadowedPaths = loadedPath.endsWith('.override.md') ? [] : otherPaths
    for (const path of shadowedPaths.filter((otherPath) => this.hasUnloadedText(otherPath, loadedPath)))
      this.warn(`Skipped ${path}: ${basename(loadedPath)} takes precedence. Import it there with @PATH to load both.`)

    const rulesDirectory = join(directory, CLAUDE_RULES_PATH)
    if (!existsSync(rulesDirectory) || containsHomeDirectory(directory)) return
    const ruleNames = (attempt(() => readdirSync(rulesDirectory)) ?? []).filter(
      (name) => !name.startsWith('.') && !this.hasVisited(followLinks(join(rulesDirectory, name))),
    )
    if (ruleNames.length === 0) return
    const nameList = ruleNames.slice(0, MAX_LISTED_RULES).join(', ') + (ruleNames[MAX_LISTED_RULES] ? ', …' : '')
    this.warn(`Skipped ${nameList} in ${rulesDirectory}. Import a rule with @PATH to load it.`)
  }

  /** Whether `path`, or a file in that directory, is loaded. */
  private hasVisited(path: string): boolean {
    return this.visitedFiles.values().some((file) => isInside(path, file))
  }

  private acceptOrWarn(path: string, skipReason?: string): boolean {
    if (skipReason) this.warn(`Skipped ${path}: ${skipReason}.`)
    return !skipReason
  }

  /** A cloned repository could symlink to or import any of the user's files, so `file` must be inside `root`. */
  private getSkipReason(file: string, root: string): string | undefined {
    if (!isInside(root, file) || file.includes('/.git/')) return 'it is outside the project'
    if (isSecretPath(file) || isInside(paths.state, file)) return 'it may contain a secret'
    if (!DOCUMENT_PATTERN.test(basename(file))) return 'it is not a Markdown or text document'
    const stats = attempt(() => statSync(file))
    if (!stats?.isFile()) return 'file not found'
    return stats.size > MAX_FILE_BYTES ? 'it exceeds the size limit of 256 KB' : undefined
  }

  private reserveImport(file: string): string | undefined {
    if (++this.importCount > MAX_IMPORTS) return `the limit of ${MAX_IMPORTS} imported files is reached`
    this.importedBytes += statSync(file).size
    return this.importedBytes > MAX_IMPORTED_MB * MB ? `imports exceed the limit of ${MAX_IMPORTED_MB} MB` : undefined
  }

  /** Returns the imported text, or `undefined` if the reference stays as it is. */
  private loadImport(
    { path: rawPath, isWholeLine }: ImportReference,
    importer: string,
    root: string,
  ): string | undefined {
    const path = userPath(rawPath, dirname(importer))
    const isFile = attempt(() => statSync(path).isFile())
    // Most words that start with @ are not paths: a user, an npm scope, a decorator.
    if (!isFile && !(MARKDOWN_PATTERN.test(rawPath) && (isWholeLine || rawPath.includes('/')))) return undefined
    const file = attempt(() => followLinks(path)) ?? path
    if (this.visitedFiles.has(file)) return undefined
    const skipReason =
      this.getSkipReason(file, root) ??
      (this.canRead(path) ? undefined : 'a permission rule restricts read access to it') ??
      this.reserveImport(file)
    if (!this.acceptOrWarn(path, skipReason)) return undefined
    try {
      return isWholeLine ? this.expandImports(file, root) : this.loadFile(file, root)
    } catch (error) {
      this.warn(`Skipped: ${messageOf(error)}`)
      return undefined
    }
  }

  /** An import on its own line is replaced. One inside a sentence stays, and its file follows the text. */
  private expandImports(file: string, root: string): string {
    this.visitedFiles.add(file)
    const lines = (readPromptText(file, this.warn) ?? '').split('\n')
    const appendedTexts: string[] = []
    for (const reference of findImportReferences(lines)) {
      const text = this.loadImport(reference, file, root)
      if (text === undefined) continue
      if (reference.isWholeLine) lines[reference.lineIndex] = text
      else appendedTexts.push(text)
    }
    return [lines.join('\n'), ...appendedTexts].join('\n\n')
  }
}
