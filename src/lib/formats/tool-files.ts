// Lists the files of a `tools/` or `agents/` directory. The build imports this module, so it imports only from Node.
import { type Dirent, existsSync, readdirSync } from 'node:fs'
import { extname, parse } from 'node:path'

/** In the lookup order for a directory's `index` file. */
const MODULE_EXTENSIONS = ['.ts', '.mts', '.js', '.mjs', '.cjs']
/** Hidden files, helpers, editor backups, installed libraries, declaration files and tests. */
const EXCLUDED_ENTRY = /^[._]|~$|^node_modules$|\.(d|test|spec)\.(m?ts|[mc]?js)$/
const AGENT_FILE = /^(?!readme\.|[._]).+\.md$/i

export interface NamedFile {
  name: string
  file: string
}

export const isModule = (file: string): boolean => MODULE_EXTENSIONS.includes(extname(file).toLowerCase())

/** Returns the entries of a `tools/` directory that may be modules or scripts. */
export function listToolEntries(directory: string): Dirent[] {
  return readdirSync(directory, { withFileTypes: true }).filter(({ name }) => !EXCLUDED_ENTRY.test(name))
}

export function resolveModuleEntry(directory: string, entry: Dirent): NamedFile | undefined {
  const path = `${directory}/${entry.name}`
  const isDirectory = entry.isDirectory() || (entry.isSymbolicLink() && existsSync(`${path}/`))
  if (!isDirectory) return isModule(path) ? { name: parse(path).name, file: path } : undefined
  const indexFile = MODULE_EXTENSIONS.map((extension) => `${path}/index${extension}`).find(existsSync)
  return indexFile ? { name: entry.name, file: indexFile } : undefined
}

/** Lists each `NAME.ts` and `NAME/index.ts`, or JavaScript equivalent, in `directory`, which must exist. */
export function listModules(directory: string): NamedFile[] {
  return listToolEntries(directory).flatMap((entry) => resolveModuleEntry(directory, entry) ?? [])
}

/** Lists each `NAME.md` in `directory`, which must exist, sorted by file name. Names are converted to lower case. */
export function agentsIn(directory: string): NamedFile[] {
  const names = readdirSync(directory).filter((name) => AGENT_FILE.test(name))
  return names.sort().map((name) => ({ name: parse(name).name.toLowerCase(), file: `${directory}/${name}` }))
}
