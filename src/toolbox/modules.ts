// Finds and loads tool files, with no build step for the user.
import { existsSync, readFileSync, rmSync } from 'node:fs'
import { createRequire } from 'node:module'
import { join, parse } from 'node:path'
import type { Jiti } from 'jiti'
import { type Config, listLayerDirectories } from '../config/config.ts'
import { attempt } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import { isInside } from '../lib/files/paths.ts'
import { listDirectory } from '../lib/files/read.ts'
import { listModules } from '../lib/formats/tool-files.ts'
import { sha256 } from '../lib/hash.ts'
import { isExecutable } from '../lib/runtime/runtime.ts'
import { decodeText } from '../lib/text/encoding.ts'
import { loadBundle } from './bundles.ts'

const COMPILE_CACHE_DIRECTORY = join(paths.cache, 'compiled')

export interface ToolModule {
  name: string
  file: string
  /** Whether the prebuilt bundle is loaded instead of the source file. */
  isBuilt?: boolean
  /** If set, this entry represents the file's `CommandList` of this name. */
  commandListName?: string
}

/** A module overrides one of the same name in an earlier directory. */
export function findToolModules(config: Config): ToolModule[] {
  const modules = new Map<string, ToolModule>()
  for (const directory of listLayerDirectories(config, 'tools')) {
    for (const module of listModules(directory).sort((a, b) => (a.name < b.name ? -1 : 1))) {
      // A package module overrides no other module. `Toolbox` reports the conflict when it registers the definitions.
      modules.set(isInside(paths.packages, directory) ? module.file : module.name, module)
    }
  }
  return [...modules.values()]
}

const readJson = <Value>(path: string): Value => JSON.parse(readFileSync(path, 'utf8'))

/** By bundled tool name, the hash of each source file at build time. */
let sourceHashesByTool: Record<string, Record<string, string>> | undefined

/** Returns the source files of a bundled tool with their build-time hashes, or an empty array for any other tool. */
function getBuildSources({ name, file }: ToolModule): [path: string, hash: string][] {
  if (!isInside(join(paths.packageRoot, 'tools'), file)) return []
  sourceHashesByTool ??= readJson(join(__dirname, 'tools.json'))
  const sources = Object.entries(sourceHashesByTool?.[name] ?? {})
  const absoluteSources = sources.map(([path, hash]): [string, string] => [join(paths.packageRoot, path), hash])
  return absoluteSources.some(([path]) => path === file) ? absoluteSources : []
}

/** Whether the prebuilt bundle matches the tool's source files, which the user may have edited since the build. */
export function isBuildCurrent(module: ToolModule): boolean {
  const sources = getBuildSources(module)
  return sources.length > 0 && sources.every(([path, hash]) => attempt(() => sha256(readFileSync(path))) === hash)
}

/** Returns the files whose changes invalidate cached definitions. In a checkout or the executable, a rebuild does that. */
export function listWatchedFiles(module: ToolModule): string[] {
  if (module.isBuilt && (isExecutable || existsSync(join(paths.packageRoot, 'src')))) return []
  return [module.file, ...getBuildSources(module).map(([path]) => path)]
}

const nodeRequire = createRequire(__filename)
let jiti: Promise<Jiti> | undefined

async function createLoader(): Promise<Jiti> {
  const { createJiti } = loadBundle('lib/jiti') as typeof import('jiti')
  const libraryNames = readJson<{ toolLibraries: string[] }>(join(paths.packageRoot, 'package.json')).toolLibraries
  const libraries = libraryNames.map((library) => [library, `lib/${library.replaceAll('/', '+')}`])
  // Bundles are loaded with `require`, because `import` would treat the whole `module.exports` as the default export.
  const virtualModules = {}
  for (const [name = '', bundle = ''] of [...libraries, ['pipechat/kit', 'kit'], ['pipechat', 'index']]) {
    Object.defineProperty(virtualModules, name, { enumerable: true, get: () => loadBundle(bundle) })
  }
  return createJiti(__filename, { fsCache: COMPILE_CACHE_DIRECTORY, virtualModules, tryNative: false })
}

/** Returns the source files that user tools have loaded, such as shared helpers. */
export const listLoadedSources = (): string[] =>
  Object.keys(nodeRequire.cache).filter((path) => {
    if (isInside(paths.packageRoot, path)) return isInside(join(paths.packageRoot, 'tools'), path)
    return !path.includes('/node_modules/')
  })

export function clearSourceCache(): void {
  for (const path of listLoadedSources()) delete nodeRequire.cache[path]
}

/** Returns the file's default export. A file with a shebang is skipped, because importing would execute the script. */
export async function importToolModule({ name, file, isBuilt: isBuildCurrent }: ToolModule): Promise<unknown> {
  if (isBuildCurrent) {
    const moduleExports = loadBundle(`tools/${name}`) as { default?: unknown }
    return moduleExports.default ?? moduleExports
  }
  const source = decodeText(readFileSync(file)).text
  if (source.startsWith('#!')) return () => []
  jiti ??= createLoader()
  // Node's ES module cache cannot be cleared, so each module is transpiled and evaluated here to support /reload.
  const options = { filename: file, ext: parse(file).ext.toLowerCase(), async: true, forceTranspile: true }
  const evaluateSource = async (): Promise<unknown> => (await jiti)?.evalModule(source, options)
  const moduleExports = (await evaluateSource().catch((error) => {
    // jiti reports source errors with another error class, so a `SyntaxError` means that its cache is corrupt.
    if (!(error instanceof SyntaxError) || !existsSync(COMPILE_CACHE_DIRECTORY)) throw error
    for (const name of listDirectory(COMPILE_CACHE_DIRECTORY))
      rmSync(join(COMPILE_CACHE_DIRECTORY, name), { force: true })
    return evaluateSource()
  })) as { default?: unknown }
  return moduleExports?.default ?? moduleExports
}
