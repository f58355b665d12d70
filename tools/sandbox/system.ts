// The host resources of every sandbox: system directories and toolchains.
import { existsSync, readdirSync, readlinkSync } from 'node:fs'
import { basename, dirname, isAbsolute, join, resolve } from 'node:path'
import { attempt, followLinks, home, isFolder, isInside, readSmallFile } from 'pipechat/kit'
import { createReadOnlyMount, type Mount } from './mounts.ts'
import { resolveRealPath, tryLstat } from './paths.ts'
import { getPathEntries } from './programs.ts'
import { isHomeOrSystemRoot } from './settings.ts'

export const splitWords = (text: string): string[] => text.trim().split(/\s+/)

export const SYSTEM_DIRECTORIES = splitWords(`
  /usr /etc /opt /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store /gnu/store /snap /home/linuxbrew/.linuxbrew
  /sys/devices/system/cpu`)

/** Relative to the home directory. Includes only paths with programs and packages, and none with credentials. */
const TOOLCHAIN_PATHS = splitWords(`
  .pyenv .rbenv .nodenv .goenv .nvm .volta .asdf .sdkman/candidates .ghcup .opam .rustup .bun/bin .deno/bin
  .cargo/bin .tool-versions .local/share/virtualenvs .local/share/gem .gem/ruby .cache/pypoetry/virtualenvs
  .cache/ms-playwright .cache/puppeteer .cache/Cypress
  .local/lib .local/pipx .local/share/pipx .local/share/mise .local/share/fnm .local/share/uv/python .local/share/uv/tools`)

/** Siblings of a `bin` directory that its programs depend on. */
const BIN_SIBLING_NAMES = splitWords('lib lib64 libexec include pyvenv.cfg')

const realHome = followLinks(home)
/** An empty directory is mounted at the real home's path, so that toolchain paths inside it resolve. */
export const sandboxHome = realHome !== '/' && attempt(() => isFolder(realHome)) ? realHome : '/home/sandbox'

/** Returns the value of the variable `name` if that is an absolute path, or else `defaultPath` in the home directory. */
export function getConfiguredPath(name: string, defaultPath: string): string {
  const value = process.env[name] ?? ''
  return isAbsolute(value) ? resolve(value) : join(sandboxHome, defaultPath)
}

export const getUserConfigDirectory = (): string => getConfiguredPath('XDG_CONFIG_HOME', '.config')

export function getSystemMounts(): Mount[] {
  return SYSTEM_DIRECTORIES.flatMap((path): Mount | Mount[] => {
    const stats = tryLstat(path)
    if (!stats) return []
    if (!stats.isSymbolicLink()) return createReadOnlyMount(path)
    const resolvedPath = followLinks(path)
    const linkMount: Mount = { kind: 'link', target: path, source: readlinkSync(path) }
    const isMounted = SYSTEM_DIRECTORIES.some((directory) => isInside(directory, resolvedPath))
    return isMounted || !tryLstat(resolvedPath) ? linkMount : [linkMount, createReadOnlyMount(resolvedPath)]
  })
}

export const isSystemPath = (path: string): boolean =>
  SYSTEM_DIRECTORIES.some((directory) => isInside(directory, path)) && !isInside(sandboxHome, path)

/** Excludes Windows drives under WSL, which are slow and large, and whose programs cannot run in the sandbox. */
export const shouldMountPath = (path: string): boolean =>
  !isSystemPath(path) &&
  !/^\/(tmp$|mnt\/[a-z]\/)/.test(path) &&
  existsSync(path) &&
  !isHomeOrSystemRoot(resolveRealPath(path))

/** Returns the real paths of the PATH entries that are not system directories. */
export const getProgramDirectories = (): string[] =>
  [...new Set(getPathEntries().filter(isAbsolute).map(resolveRealPath))].filter(shouldMountPath)

/**
 * Returns the `bin` and `lib` directories of the Python installation on which a virtual environment is based. A command
 * can edit `pyvenv.cfg`, so a directory without a standard library is ignored.
 */
function findBasePythonPaths(environmentDirectory: string): string[] {
  const configPath = join(environmentDirectory, 'pyvenv.cfg')
  const config = (existsSync(configPath) && attempt(() => readSmallFile(configPath, 1).text)) || ''
  const prefix = /^home *= *(\/.*)\/bin\/?\r?$/m.exec(config)?.[1]
  if (!prefix) return []
  const libraryDirectory = join(prefix, 'lib')
  const hasStandardLibrary = attempt(() =>
    readdirSync(libraryDirectory).some((name) => /^py/.test(name) && existsSync(join(libraryDirectory, name, 'os.py'))),
  )
  return hasStandardLibrary ? ['bin', 'lib', 'include'].map((name) => join(prefix, name)) : []
}

/** Returns the paths of version managers, interpreters, and the libraries of programs on PATH. */
export function findToolchainPaths(projectDirectories: string[]): string[] {
  // The siblings of a git checkout's `bin` directory are another project's source code.
  const isInstallation = (directory: string): boolean =>
    !isHomeOrSystemRoot(directory) && !existsSync(join(directory, '.git'))
  const prefixes = getProgramDirectories().flatMap((directory) =>
    basename(directory) === 'bin' ? dirname(directory) : [],
  )
  const libraryPaths = prefixes
    .filter(isInstallation)
    .flatMap((prefix) => BIN_SIBLING_NAMES.map((name) => join(prefix, name)))
  const projectEnvironments = projectDirectories.flatMap((directory) =>
    ['.venv', 'venv'].map((name) => join(directory, name)),
  )
  const pythonPaths = [...prefixes, ...projectEnvironments].flatMap(findBasePythonPaths)
  const rootVariables = [
    'PYENV_ROOT',
    'RBENV_ROOT',
    'NVM_DIR',
    'VOLTA_HOME',
    'RUSTUP_HOME',
    'JAVA_HOME',
    'GOROOT',
    'UV_PYTHON_INSTALL_DIR',
  ]
  const configuredRoots = rootVariables.map((name) => process.env[name] ?? '').filter(isAbsolute)
  return [
    ...TOOLCHAIN_PATHS.map((path) => join(sandboxHome, path)),
    ...configuredRoots,
    ...libraryPaths,
    ...pythonPaths,
  ].filter(shouldMountPath)
}
