// Compiles dist/chat, a standalone executable that does not require Node. Bun is installed only for this step.
import { execFileSync } from 'node:child_process'
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { resolve } from 'node:path'
import { fileURLToPath } from 'node:url'

process.chdir(fileURLToPath(new URL('..', import.meta.url)))

const BUN_VERSION = '1.5.0'
/** The root of Bun's virtual file system for files embedded in an executable. */
const EMBEDDED_ROOT = '/$bunfs/root'
const ASSETS = [
  ...['tools', 'skills', 'widgets', 'catalogue', 'schemas', 'dist/tools.json'],
  ...['system_prompt.md', 'local_profile.json', 'package.json', 'THIRD-PARTY-LICENSES.md'],
]
/** After `BUN_`. No option disables them. The last prints API keys, and the others make Bun run other code. */
const DISABLED_VARIABLES = [
  'OPTIONS',
  'BE_BUN',
  'INSPECT_PRELOAD',
  'JSC_',
  'RUNTIME_TRANSPILER_CACHE_PATH',
  'CONFIG_VERBOSE_FETCH',
]
/** Bun stores asset paths relative to the entry point, so the entry point is in the repository root. */
const entryPath = `.building-${process.pid}.ts`
const temporaryPath = `.building-${process.pid}-chat`

const readJson = (path) => JSON.parse(readFileSync(path, 'utf8'))

/** Uses ESM resolution, so that tool files and the core share one instance of each library. */
const resolveLibraryPath = (library) => fileURLToPath(import.meta.resolve(library))

function fetchBun() {
  const directory = resolve(`node_modules/.cache/bun-${BUN_VERSION}`)
  const name = `@oven/bun-${process.platform}-${process.arch === 'arm64' ? 'aarch64' : process.arch}`
  const executablePath = `${directory}/node_modules/${name}/bin/bun`
  if (existsSync(executablePath)) return executablePath
  mkdirSync(directory, { recursive: true })
  const flags = ['--global=false', '--prefix', directory, '--ignore-scripts', '--no-audit', '--no-fund', '--no-save']
  execFileSync('npm', ['install', ...flags, `${name}@${BUN_VERSION}`], { cwd: directory, stdio: ['ignore', 2, 2] })
  return executablePath
}

/** Generates an entry point with a loader for each module that the Node build emits as a separate bundle. */
function generateEntrySource() {
  const sources = { kit: './src/kit/index.ts', index: './src/index.ts' }
  for (const [name, files] of Object.entries(readJson('dist/tools.json'))) {
    sources[`tools/${name}`] =
      `./${Object.keys(files).find((path) => [`tools/${name}.ts`, `tools/${name}/index.ts`].includes(path))}`
  }
  for (const library of readJson('package.json').toolLibraries) {
    const wrapperPath = `./scripts/libraries/${library}.js`
    sources[`lib/${library.replaceAll('/', '+')}`] = existsSync(wrapperPath) ? wrapperPath : resolveLibraryPath(library)
  }
  // jiti/static imports its compiler statically, so the bundler includes it.
  sources['lib/jiti'] = resolveLibraryPath('jiti/static')
  const loaders = Object.entries(sources).map(
    ([name, path]) => `  '${name}': () => require(${JSON.stringify(path)}),\n`,
  )
  return `import './src/lib/runtime/executable.ts'\nimport { registerEmbeddedBundles } from './src/toolbox/bundles.ts'\nregisterEmbeddedBundles({\n${loaders.join('')}})\nrequire('./src/cli/main.ts')\n`
}

/** A variable name cannot contain "=", so replacing the first letter of each name in the binary makes the lookup fail. */
function disableVariables(file) {
  const bytes = readFileSync(file)
  for (const name of DISABLED_VARIABLES) {
    const findNextOffset = () => bytes.indexOf(`BUN_${name}`)
    if (findNextOffset() < 0)
      throw new Error(`BUN_${name} not found in the executable. Check which variables this Bun version reads.`)
    for (let position = findNextOffset(); position >= 0; position = findNextOffset()) bytes.write('=', position)
  }
  writeFileSync(file, bytes)
  if (process.platform === 'darwin') execFileSync('codesign', ['--force', '--sign', '-', file])
}

try {
  console.error('chat: compiling the executable')
  writeFileSync(entryPath, generateEntrySource())
  const args = [
    ...['build', entryPath, '--compile', '--outfile', temporaryPath, '--aot', '--aot-allow-code-from-disk'],
    // Files in the working directory must not configure the runtime.
    ...['dotenv', 'bunfig', 'tsconfig', 'package-json'].map((name) => `--no-compile-autoload-${name}`),
    ...['--define', `__dirname="${EMBEDDED_ROOT}/dist"`, '--define', `__filename="${EMBEDDED_ROOT}/dist/chat"`],
    ...ASSETS.flatMap((path) => ['--asset', path]),
  ]
  // Bun prints a warning for each regular expression constructed at run time, so its output is shown only on failure.
  execFileSync(fetchBun(), args, { stdio: ['ignore', 'pipe', 'pipe'] })
  disableVariables(temporaryPath)
  renameSync(temporaryPath, 'dist/chat')
  writeFileSync('dist/.npmignore', '/chat\n')
} catch (error) {
  console.error(`Cannot build the executable.\n${error.stderr ?? error.message}`)
  process.exitCode = 1
} finally {
  for (const path of [entryPath, temporaryPath]) rmSync(path, { force: true })
}
