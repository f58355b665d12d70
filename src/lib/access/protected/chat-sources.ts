// Collects the files from which chat, or a program that it starts, loads configuration or executes code.
import { delimiter, dirname, join, resolve } from 'node:path'
import type { Host } from '../../../api/host.ts'
import { attempt } from '../../errors.ts'
import { ownProgram, paths, userPath } from '../../files/app-paths.ts'
import { listModules } from '../../formats/tool-files.ts'
import { stripJsonComments } from '../../json/comments.ts'
import { isObject, tryParseJson } from '../../json/json.ts'
import type { PathCollector } from './collector.ts'
import { addTaskSources } from './task-sources.ts'

/** The depth to which chat's directories are searched for symlinks. */
export const MAX_TREE_DEPTH = 6

/** The package manager owns these directories, and their many symlinks do not lead into a project. */
const SYSTEM_PROGRAM_DIRECTORY = /^(\/usr)?\/s?bin$/
const COMMAND_VARIABLE =
  /^(SHELL|EDITOR|VISUAL|PAGER|BROWSER|BASH_ENV|NODE_OPTIONS|SSH_ASKPASS|GIT_(EDITOR|SEQUENCE_EDITOR|PAGER|SSH|SSH_COMMAND|ASKPASS|EXTERNAL_DIFF|PROXY_COMMAND))$/
const PATH_LIST_VARIABLES = ['LD_PRELOAD', 'NODE_EXTRA_CA_CERTS', 'GIT_TEMPLATE_DIR']
const PROGRAM_DIRECTORY_VARIABLES = ['PATH', 'GIT_EXEC_PATH']

/** Adds each command in `value`, which is a config file or a part of one, such as an MCP server entry. */
function addConfiguredCommands(collector: PathCollector, value: unknown, workingDirectory: string): void {
  if (typeof value !== 'object' || value === null) return
  for (const child of Object.values(value)) addConfiguredCommands(collector, child, workingDirectory)
  if (!isObject(value)) return
  const { command, args, apiKeyCommand, cwd } = value
  const directory =
    typeof cwd === 'string' ? userPath(cwd.replace(/^\$\{\w+\}/, '.'), workingDirectory) : workingDirectory
  const words = [command, args].flat().filter((word) => typeof word === 'string')
  if (command) collector.addCommand(words.map((word) => `"${word}"`).join(' '), directory)
  if (typeof apiKeyCommand === 'string') collector.addCommand(apiKeyCommand, directory)
}

/** Returns the command line of each command hook in `value`. */
function listHookCommands(value: unknown): string[] {
  if (typeof value !== 'object' || value === null) return []
  if (!isObject(value) || typeof value.command !== 'string') return Object.values(value).flatMap(listHookCommands)
  const quoteWord = (word: unknown): string => (/^[\w-]+$/.test(String(word)) ? String(word) : `"${word}"`)
  return [value.args ? [value.command, value.args].flat().map(quoteWord).join(' ') : value.command]
}

/** Adds the scripts and tasks that the command hooks in `value` run in `directory`. */
export function addHookScripts(collector: PathCollector, value: unknown, directory: string): void {
  for (const command of listHookCommands(value)) {
    collector.addCommand(command, directory)
    addTaskSources(collector, command, directory)
  }
}

/** Adds the scripts that the hooks in the `.claude` directory of `directory` run, whether or not they are trusted. */
export function addClaudeHookScripts(collector: PathCollector, directory: string): void {
  for (const name of ['settings.json', 'settings.local.json']) {
    const settings = tryParseJson(stripJsonComments(collector.readText(join(directory, '.claude', name))))
    for (const command of listHookCommands(isObject(settings) && settings.hooks))
      collector.addCommand(command, directory)
  }
}

/** Adds the commands that a JSON file such as `.mcp.json` defines. */
export function addJsonCommands(collector: PathCollector, path: string, workingDirectory: string): void {
  const text = collector.readText(path)
  if (text) addConfiguredCommands(collector, tryParseJson(stripJsonComments(text)), workingDirectory)
}

/** Adds a directory with the layout of `.chat`, including the project files that its tools run or import. */
export function addLayerSources(collector: PathCollector, layer: string, workspace: string): void {
  collector.addTree(layer, MAX_TREE_DEPTH)
  const toolsDirectory = join(layer, 'tools')
  if (!collector.watchPath(toolsDirectory)) return
  const modules = attempt(() => listModules(toolsDirectory).map(({ file }) => file)) ?? []
  for (const file of [...modules, ...collector.addProgramDirectory(toolsDirectory)])
    collector.addScript(file, workspace)
}

function addEnvironmentSources(collector: PathCollector, workspace: string): void {
  const splitVariable = (name: string): string[] => process.env[name]?.split(delimiter) ?? []
  // An empty or relative entry is resolved against the working directory of each command.
  for (const directory of PROGRAM_DIRECTORY_VARIABLES.flatMap(splitVariable))
    if (!SYSTEM_PROGRAM_DIRECTORY.test(directory)) collector.addProgramDirectory(userPath(directory, workspace))
  for (const path of PATH_LIST_VARIABLES.flatMap(splitVariable)) if (path) collector.addPath(resolve(workspace, path))
  for (const [name, value] of Object.entries(process.env))
    if (value && COMMAND_VARIABLE.test(name)) collector.addCommand(value, workspace, true)
}

export function addChatSources(collector: PathCollector, host: Host): void {
  const { workspace } = host
  const configFile = userPath(host.env('CHAT_CONFIG') || join(paths.config, 'config.yaml'))
  for (const path of [...ownProgram(), configFile, paths.state, paths.cache, join(paths.packageRoot, '.env')])
    collector.addPath(path)
  addLayerSources(collector, paths.config, workspace)
  collector.addTree(paths.packages, MAX_TREE_DEPTH)
  for (const directory of (host.env('SKILL_PATH') || '~/.agents/skills').split(delimiter).filter(Boolean))
    collector.addTree(userPath(directory, workspace), 2)
  const { hooks, ...settings } = host.settings
  // An entry of `loaders` may be a bare command.
  const loaders = Object.values(host.settings.loaders ?? {}).map((command) => ({ command }))
  addConfiguredCommands(collector, [settings, loaders], workspace)
  if (host.paths.project) addConfiguredCommands(collector, [settings, loaders], join(host.paths.project, '..'))
  for (const { events, directory } of (hooks ?? []) as { events: unknown; directory?: string }[]) {
    // The user's hooks run in the workspace, and can also name a script through the project root.
    for (const base of directory ? [directory] : [workspace, host.projectRoot]) addHookScripts(collector, events, base)
  }
  addEnvironmentSources(collector, workspace)
  // In a dotfiles repository, these are the startup files of the shell and the editor.
  collector.addLinksIntoProject(paths.home, /^\./)
  collector.addLinksIntoProject(dirname(paths.config), /^/)
}
