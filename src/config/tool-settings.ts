// Finds the tool file that reads a top-level setting. A tool may read it only during a call, so its source is searched.
import { statSync } from 'node:fs'
import { join } from 'node:path'
import { attempt } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import { listDirectory, readOptionalFile } from '../lib/files/read.ts'
import { isModule } from '../lib/formats/tool-files.ts'

const MAX_DEPTH = 4
const MAX_FILE_MB = 32

function* iterateModuleFiles(directory: string, depth = 0): Generator<string> {
  for (const name of listDirectory(directory)) {
    if (name.startsWith('.') || name === 'node_modules') continue
    const path = join(directory, name)
    const stats = attempt(() => statSync(path))
    if (stats?.isFile() && isModule(name)) yield path
    else if (stats?.isDirectory() && depth < MAX_DEPTH) yield* iterateModuleFiles(path, depth + 1)
  }
}

/**
 * Returns an installed tool file that contains both `settings` and `key` as words. If `isReserved`, as for `timeout`,
 * the word is too common to be evidence, so the file must access `settings.KEY` or destructure it.
 */
export function findSettingReader(key: string, layers: string[], isReserved: boolean): string | undefined {
  const name = `(?<![\\w-])${RegExp.escape(key)}(?![\\w-])`
  const access = `\\bsettings[?.]*(\\[['"])?${name}|${name}[^{}]{0,200}\\}\\s*=\\s*(\\w+\\.)?settings\\b`
  const keyPattern = new RegExp(isReserved ? access : name)
  function readsKey(file: string): boolean {
    const source = attempt(() => readOptionalFile(file, MAX_FILE_MB)) ?? ''
    return /\bsettings\b/.test(source) && keyPattern.test(source)
  }
  return layers
    .values()
    .filter((layer) => layer !== paths.packageRoot)
    .flatMap((layer) => iterateModuleFiles(join(layer, 'tools')))
    .find(readsKey)
}
