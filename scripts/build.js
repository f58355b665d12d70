// Bundles the product into dist/. The layout minimizes startup time: CommonJS, with one file for each lazily imported
// feature, tool and library. Rolldown builds src/, because esbuild cannot split CommonJS output.
import { execFileSync, spawnSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { createRequire, isBuiltin } from 'node:module'
import { basename, dirname, isAbsolute, relative, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import { build } from 'esbuild'
import { createJiti } from 'jiti'
import { build as buildChunks } from 'rolldown'
import { generateLicenseNotices } from './licenses.js'
import { isRunning } from './setup.cjs'

process.chdir(fileURLToPath(new URL('..', import.meta.url)))

const startTime = Date.now()
/** Renamed to dist/ on success, so that a failed build preserves the previous one. */
const stagingDirectory = `.building-${process.pid}`
const { toolLibraries } = JSON.parse(readFileSync('package.json', 'utf8'))
/** jiti is installed, not bundled. */
const libraries = new Set(toolLibraries.filter((name) => name !== 'jiti'))
const inlinedLibraries = ['eventsource-parser']
const ENTRY_PATHS = {
  chat: 'src/cli/main.ts',
  index: 'src/index.ts',
  kit: 'src/kit/index.ts',
  help: 'src/cli/help.ts',
  grammars: 'src/terminal/grammars.ts',
}

const toBundleName = (library) => library.replaceAll('/', '+')
const listInputs = ({ metafile }) => Object.keys(metafile.inputs)
const isProjectSource = (path) => /^(src|tools)\//.test(path)

const commonOptions = {
  // The source consists of ES modules, which always run in strict mode.
  banner: { js: '"use strict";' },
  bundle: true,
  platform: 'node',
  target: 'node26',
  format: 'cjs',
  outExtension: { '.js': '.cjs' },
  // `import()` would start Node's ES module loader; this makes it a lazy `require`.
  supported: { 'dynamic-import': false },
  external: ['jiti'],
  logLevel: 'error',
  metafile: true,
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 200,
}
// Project identifiers are not minified. The bundles do not reference the source maps, which are read on demand.
const projectOptions = { ...commonOptions, sourcemap: 'external', sourcesContent: false }

/** Returns the path of the library's bundle. `root` is the path from the importing bundle to dist/. */
function addLibrary(root, name) {
  libraries.add(name)
  return `${root}/lib/${toBundleName(name)}.cjs`
}

/** Redirects library imports to their separate bundles. */
function linkLibraries(root, isShared) {
  function resolveImport({ path, importer, resolveDir }) {
    if (importer && !isProjectSource(relative('.', importer))) return undefined
    // Resolving project files here disables Node-style interop, in which a library's default export is its namespace.
    if (path.startsWith('.')) return /\.[cm]?[jt]s$/.test(path) ? { path: resolve(resolveDir, path) } : undefined
    if (path === 'pipechat/kit') return { path: `${root}/kit.cjs`, external: true }
    if (path === 'pipechat') return { path: `${root}/index.cjs`, external: true }
    if (isBuiltin(path) || path === 'jiti' || !isShared(path)) return undefined
    return { path: addLibrary(root, path), external: true }
  }
  return [{ name: 'libraries', setup: (bundler) => bundler.onResolve({ filter: /^[^/]/ }, resolveImport) }]
}

/** Puts the static imports of `entryPath`, direct or indirect, in one chunk, because each file costs a run two reads. */
const createChunkGroup = (chunkName, entryPath) => ({
  debugName: chunkName,
  name: (moduleId, context) =>
    context.getModuleInfo(resolve(entryPath)).importedIds.includes(moduleId) ? chunkName : null,
})

/**
 * With the hash, a running process cannot load a chunk of a later build. The bytecode cache omits the hash from its key,
 * so the directory distinguishes modules with the same file name.
 */
function getChunkFileName({ facadeModuleId, moduleIds, isDynamicEntry }) {
  const prefix = isDynamicEntry ? `${basename(dirname(facadeModuleId ?? moduleIds.at(-1)))}-` : ''
  return `${prefix}[name].[hash].cjs`
}

/** Bundles the command, the library and the kit, which share chunks. Returns the input files. */
async function buildCore() {
  function resolveId(path, importer, { kind }) {
    if (!importer || !isProjectSource(relative('.', importer))) return null
    // Rolldown splits only at `import()`, so a module that is loaded lazily with `require` must be in `ENTRY_PATHS`.
    if (path.startsWith('.') && kind === 'require-call') return { id: `./${basename(path, '.ts')}.cjs`, external: true }
    // Resolving project files here disables Node-style interop, in which a library's default export is its namespace.
    if (path.startsWith('.')) return resolve(dirname(importer), path)
    if (isBuiltin(path) || inlinedLibraries.includes(path)) return null
    return { id: addLibrary('.', path), external: true }
  }
  const { output } = await buildChunks({
    input: ENTRY_PATHS,
    platform: 'node',
    transform: { target: 'node26' },
    checks: { ineffectiveDynamicImport: false, pluginTimings: false },
    preserveEntrySignatures: 'strict',
    plugins: [{ name: 'libraries', resolveId }],
    output: {
      codeSplitting: {
        groups: [createChunkGroup('core', ENTRY_PATHS.chat), createChunkGroup('kit-core', ENTRY_PATHS.kit)],
      },
      dir: stagingDirectory,
      format: 'cjs',
      strict: true,
      esModule: true,
      charset: 'ascii',
      dynamicImportInCjs: false,
      externalLiveBindings: false,
      entryFileNames: '[name].cjs',
      chunkFileNames: getChunkFileName,
      sourcemap: 'hidden',
      sourcemapExcludeSources: true,
      minify: { mangle: false, compress: { keepNames: { function: true, class: true } } },
    },
  })
  const moduleIds = output.flatMap((chunk) => chunk.moduleIds ?? []).filter(isAbsolute)
  return moduleIds.map((path) => relative('.', path))
}

/** The entry point installs the bytecode cache, so it shares no chunk. Returns the input files. */
const buildStart = () =>
  build({
    ...projectOptions,
    entryPoints: ['./src/cli/start.ts'],
    outdir: stagingDirectory,
    plugins: linkLibraries('.', () => true),
  }).then(listInputs)

/** Returns the input files. A tool that cannot be bundled is loaded from source at run time, like a user tool. */
async function buildTool({ name, file }) {
  // A file with a shebang is a script tool, and is not bundled.
  if (readFileSync(file, 'utf8').trimStart().startsWith('#!')) return []
  const plugins = linkLibraries('..', (library) => toolLibraries.includes(library))
  const options = {
    entryPoints: [`./${file}`],
    outfile: `${stagingDirectory}/tools/${name}.cjs`,
    plugins,
    logLevel: 'silent',
  }
  return build({ ...projectOptions, ...options, logOverride: { 'empty-import-meta': 'error' } }).then(
    listInputs,
    () => [],
  )
}

/** Records the source hashes of each bundle, so that an edited tool is loaded from source instead. */
async function buildTools() {
  const { listModules } = await createJiti(import.meta.url).import('../src/lib/formats/tool-files.ts')
  const toHashEntry = (path) => [path, createHash('sha256').update(readFileSync(path)).digest('hex')]
  const sources = {}
  const inputs = await Promise.all(
    listModules('tools').map(async (tool) => {
      const files = await buildTool(tool)
      if (files.length > 0) sources[tool.name] = Object.fromEntries(files.filter(isProjectSource).map(toHashEntry))
      return files
    }),
  )
  writeFileSync(`${stagingDirectory}/tools.json`, JSON.stringify(sources))
  return inputs.flat()
}

function buildLibraries() {
  const resolveEntryPoint = (name) =>
    existsSync(`scripts/libraries/${name}.js`) ? `./scripts/libraries/${name}.js` : name
  return build({
    ...commonOptions,
    minifyIdentifiers: true,
    entryPoints: [...libraries].map((name) => ({ in: resolveEntryPoint(name), out: toBundleName(name) })),
    outdir: `${stagingDirectory}/lib`,
    define: { 'import.meta.url': 'importMetaUrl' },
    banner: { js: 'const importMetaUrl = require("node:url").pathToFileURL(__filename).href;' },
  })
}

function rewriteFile(file, transform) {
  writeFileSync(`${stagingDirectory}/${file}`, transform(readFileSync(`${stagingDirectory}/${file}`, 'utf8')))
}

/** Bundles are decoded as Latin-1 for speed. The bundlers leave non-ASCII characters only in regular expressions. */
function escapeNonAscii() {
  const escapeCharacter = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`
  for (const file of readdirSync(stagingDirectory, { recursive: true }).filter((name) => name.endsWith('.cjs')))
    rewriteFile(file, (code) => code.replace(/[^\0-\x7f]/g, escapeCharacter))
}

/** Rolldown exports through getters, which are slow to load. Assignment is equivalent, as the source has no `export let`. */
function inlineExportGetters() {
  const getterPattern =
    /Object\.defineProperty\(exports,"([\w$]+)",\{enumerable:!0,get:function\(\)\{return ([\w$]+)\}\}\)/g
  for (const file of readdirSync(stagingDirectory).filter((name) => name.endsWith('.cjs')))
    rewriteFile(file, (code) => code.replace(getterPattern, 'exports.$1=$2'))
}

/** Lists the commands by running the new build, with an empty HOME to exclude user-defined commands. */
function writeManPage() {
  const home = resolve(stagingDirectory, 'home')
  mkdirSync(home)
  const options = { cwd: home, env: { HOME: home, PATH: '' }, stdio: ['ignore', 'pipe', 'ignore'] }
  const commandsJson = execFileSync(
    process.execPath,
    [resolve(stagingDirectory, 'chat.cjs'), '--json', '/help'],
    options,
  )
  rmSync(home, { recursive: true })
  const { renderManPage } = createRequire(import.meta.url)(`../${stagingDirectory}/help.cjs`)
  writeFileSync(`${stagingDirectory}/chat.1`, renderManPage(Object.entries(JSON.parse(commandsJson))))
}

function writeDeclarations() {
  const args = ['node_modules/typescript/bin/tsc', '-p', 'tsconfig.types.json', '--outDir', `${stagingDirectory}/types`]
  spawnSync(process.execPath, args, { stdio: 'inherit' })
}

function replaceDist() {
  if (existsSync('dist')) renameSync('dist', `${stagingDirectory}-old`)
  renameSync(stagingDirectory, 'dist')
}

/** Removes the staging directories of this build and of killed builds. */
function removeStagingDirectories() {
  for (const name of readdirSync('.')) {
    const pid = Number(/^\.building-(\d+)/.exec(name)?.[1])
    if (pid === process.pid || (pid && !isRunning(pid))) rmSync(name, { recursive: true, force: true })
  }
}

try {
  const inputs = [...(await buildCore()), ...(await buildStart()), ...(await buildTools())]
  inputs.push(...listInputs(await buildLibraries()))
  writeFileSync(`${stagingDirectory}/lib/jiti.cjs`, "module.exports = require('jiti')\n")
  inlineExportGetters()
  escapeNonAscii()
  writeManPage()
  writeDeclarations()
  writeFileSync('THIRD-PARTY-LICENSES.md', generateLicenseNotices(inputs))
  const watchedPaths = new Set([...inputs.filter(isProjectSource), 'package.json', 'scripts/build.js', 'tools'])
  writeFileSync(`${stagingDirectory}/inputs`, [startTime, ...watchedPaths].join('\n'))
  replaceDist()
} catch (error) {
  // esbuild has already printed its errors.
  if (!error.warnings) console.error(error.errors ? error.message : error)
  process.exitCode = 1
} finally {
  removeStagingDirectories()
}
