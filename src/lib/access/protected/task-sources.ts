// Collects the definitions of the tasks that a command line runs through a package manager, `make` or `just`.
import { join } from 'node:path'
import { isObject, tryParseJson } from '../../json/json.ts'
import type { PathCollector } from './collector.ts'

const PACKAGE_MANAGER_COMMAND = /\b(?:npm|pnpm|yarn|bun|node --run) [^\n;&|()]+/g
const TASK_RUNNERS = [
  { pattern: /(^|[\n;&|(]) {0,20}make\b/, fileNames: ['GNUmakefile', 'makefile', 'Makefile'] },
  { pattern: /(^|[\n;&|(]) {0,20}just\b/, fileNames: ['justfile', 'Justfile', '.justfile'] },
]

/** Protects the files that define the tasks in `command`, and the scripts that its package.json scripts name. */
export function addTaskSources(collector: PathCollector, command: string, directory: string): void {
  for (const { pattern, fileNames } of TASK_RUNNERS) {
    const taskFiles = pattern.test(command) ? fileNames.map((name) => join(directory, name)) : []
    // A missing file is protected too, because it may take precedence once it is created.
    if (taskFiles.some((path) => collector.watchPath(path))) for (const path of taskFiles) collector.addPath(path)
  }
  const words = (command.match(PACKAGE_MANAGER_COMMAND) ?? []).flatMap((text) => text.split(/[\s"']+/).slice(1))
  if (words.length === 0) return
  const manifestPath = join(directory, 'package.json')
  const manifest = tryParseJson(collector.readText(manifestPath))
  const scripts = isObject(manifest) && isObject(manifest.scripts) ? manifest.scripts : {}
  for (const name of words.flatMap((word) => [`pre${word}`, word, `post${word}`])) {
    const script = scripts[name]
    if (typeof script !== 'string' || !collector.markVisited('task', manifestPath, name)) continue
    collector.addPath(manifestPath)
    collector.addCommand(script, directory)
    addTaskSources(collector, script, directory)
  }
}
