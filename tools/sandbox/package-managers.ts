// What package managers need in the sandbox: caches, downloaded packages, and registry, proxy and certificate settings.
import { execFileSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import { mkdirSync, readdirSync, readlinkSync, rmSync, statSync, utimesSync } from 'node:fs'
import { basename, isAbsolute, join, resolve } from 'node:path'
import type { Context } from 'pipechat'
import { attempt, isInside, stamp, userPath } from 'pipechat/kit'
import type { SandboxPolicy } from './backend.ts'
import { type ConfigCopies, stripCredentials, tryReadConfig } from './config-copies.ts'
import { createNamePattern } from './environment.ts'
import { resolveRealPath, tryLstat } from './paths.ts'
import { resolveSystemProgram } from './programs.ts'
import type { DirectoryScanner } from './scan.ts'
import { getConfiguredPath, getUserConfigDirectory, sandboxHome, splitWords } from './system.ts'

const MAX_UNUSED_DOWNLOAD_AGE_MS = 30 * 86_400_000

/** Relative to the home directory. */
const CACHE_PATHS = splitWords(`
  .cache .npm .node-gyp .yarn/berry .local/share/pnpm/store .bun/install/cache .gradle .ccache go/pkg/sumdb`)

/** Relative to the home directory. These contain mainly credentials, and are visible only with network access. */
const CREDENTIAL_CONFIG_PATHS = splitWords('.npmrc .yarnrc .yarnrc.yml .bunfig.toml .netrc .m2/settings.xml')
/** Relative to the user's config directory. */
const XDG_CONFIG_PATHS = splitWords('pip/pip.conf uv/uv.toml go/env')
const CONFIG_FILE_VARIABLES = splitWords('PIP_CONFIG_FILE UV_CONFIG_FILE')
const CREDENTIAL_FILE_VARIABLES = splitWords('NPM_CONFIG_USERCONFIG npm_config_userconfig NETRC')

const PACKAGE_VARIABLE_PATTERN = createNamePattern(
  '(NPM_CONFIG|YARN|PIP|UV|CARGO|COREPACK)_.+ GO(PROXY|PRIVATE|NOPROXY|SUMDB|NOSUMDB|INSECURE)',
  'i',
)
const NETWORK_VARIABLE_PATTERN = createNamePattern(
  `(HTTPS?|ALL|NO)_PROXY NODE_USE_ENV_PROXY NODE_USE_SYSTEM_CA NODE_EXTRA_CA_CERTS (NIX_)?SSL_CERT_(FILE|DIR)
  (REQUESTS|CURL)_CA_BUNDLE GIT_SSL_CA(INFO|PATH) NETRC`,
  'i',
)
/** These name directories of the host that are not writable in the sandbox, where the defaults are. */
const DIRECTORY_VARIABLE_PATTERN = /_(CACHE|CACHE_DIR|CACHE_FOLDER|STORE_DIR|TARGET_DIR|HOME)$/i
const CREDENTIAL_NAME_PATTERN = /token|pass|auth(?!or(?!iz))|secret|key$|otp/i
/** The name of a setting or variable whose value may be a certificate, or a local source of packages. */
const PATH_SETTING_PATTERN = /ca[_-]?(file|info|path|bundle|certs)|cert|keyfile|find[_-]links|constraint/i
const SETTING_PATTERN = /^[ \t]*([^\s=#;][^=\n]*)=(.*)/gm

/**
 * Without a network, retries would only delay the error, by over a minute for npm. An update check would count as a
 * blocked connection, and the result of a failed test would then suggest network access.
 */
const OFFLINE_VARIABLES = {
  npm_config_update_notifier: 'false',
  PIP_DISABLE_PIP_VERSION_CHECK: '1',
  npm_config_fetch_retries: '0',
  PIP_RETRIES: '0',
  UV_HTTP_RETRIES: '0',
  CARGO_NET_RETRY: '0',
}

type PackageAccess = Pick<SandboxPolicy, 'visiblePaths' | 'replacedPaths' | 'cacheDirectories' | 'env'>

const getCargoHome = (): string => getConfiguredPath('CARGO_HOME', '.cargo')

/** Returns the directories outside the project from which builds load downloaded packages. */
export const getPackageStorePaths = (): string[] => [
  ...['registry', 'git'].map((name) => join(getCargoHome(), name)),
  process.env.GOMODCACHE || join(getConfiguredPath('GOPATH', 'go').replace(/:.*/s, ''), 'pkg/mod'),
  ...['.m2/repository', '.cache/node/corepack'].map((path) => join(sandboxHome, path)),
]

/** Whether `path` is a project's own secret file that selects its registry. */
export const isRegistryConfig = (path: string): boolean => basename(path) === '.npmrc'

const getVariablePaths = (names: string[]): string[] => names.map((name) => process.env[name] ?? '').filter(isAbsolute)

/** Returns the host path of each config file, by its path in the sandbox, where XDG_CONFIG_HOME is unset. */
function listConfigFiles(includesCredentials: boolean): Map<string, string> {
  const cargoNames = ['config', 'config.toml', ...(includesCredentials ? ['credentials', 'credentials.toml'] : [])]
  const unmovedPaths = [
    ...['.pip/pip.conf', ...(includesCredentials ? CREDENTIAL_CONFIG_PATHS : [])].map((path) =>
      join(sandboxHome, path),
    ),
    ...cargoNames.map((name) => join(getCargoHome(), name)),
    ...getVariablePaths([...CONFIG_FILE_VARIABLES, ...(includesCredentials ? CREDENTIAL_FILE_VARIABLES : [])]),
  ]
  return new Map([
    ...unmovedPaths.map((path) => [path, path] as const),
    ...XDG_CONFIG_PATHS.map(
      (path) => [join(sandboxHome, '.config', path), join(getUserConfigDirectory(), path)] as const,
    ),
  ])
}

const parseSettings = (text: string): [name: string, value: string][] =>
  [...text.matchAll(SETTING_PATTERN)].map(([, name = '', value = '']) => [
    name.trim(),
    value.trim().replace(/^(["'])(.*)\1$/, '$2'),
  ])

/** Registers the credentials in `settings` for masking, because a command with network access can print them. */
function registerCredentials(settings: [string, string][], context: Context): void {
  for (const [name, value] of settings) {
    if (CREDENTIAL_NAME_PATTERN.test(name) && !/^(\/|~\/|\$\{)/.test(value)) context.addSecret(value)
    for (const [url] of value.matchAll(/\bhttps?:\/\/[^\s"']+/g)) context.addSecret(url, 'REGISTRY_URL')
  }
}

const findReferencedPaths = (settings: [string, string][]): string[] =>
  settings
    .filter(([name]) => PATH_SETTING_PATTERN.test(name))
    .flatMap(([, value]) => [value, ...value.split(/[\s:]/)])
    .filter((value) => /^(\/[^/]|~\/)/.test(value))
    .map((value) => userPath(value))
    .filter((path) => !isInside(resolveRealPath(path), sandboxHome))

const selectVariables = (isSelected: (name: string) => boolean): [string, string][] =>
  Object.keys(process.env)
    .filter((name) => isSelected(name) && !DIRECTORY_VARIABLE_PATTERN.test(name))
    .map((name) => [name, process.env[name] ?? ''])

const getDownloadsRoot = ({ paths }: Context): string => join(resolveRealPath(paths.cache), 'sandbox-downloads')

/**
 * Each project downloads to a directory of its own. In the user's caches, an install script could change packages
 * that are later executed outside the sandbox.
 */
function getDownloadDirectory(context: Context): string {
  return join(getDownloadsRoot(context), createHash('sha256').update(context.projectRoot).digest('hex').slice(0, 16))
}

const toDirectoryName = (path: string): string => path.replaceAll('/', '-').slice(1)

function removeUnusedDownloads(context: Context): void {
  const root = getDownloadsRoot(context)
  for (const name of readdirSync(root)) {
    const directory = join(root, name)
    if (Date.now() - statSync(directory).mtimeMs < MAX_UNUSED_DOWNLOAD_AGE_MS) continue
    // Go makes the directories of its modules read-only.
    attempt(() => execFileSync(resolveSystemProgram('chmod'), ['-R', 'u+w', directory], { stdio: 'ignore' }))
    attempt(() => rmSync(directory, { recursive: true }))
  }
}

function planOfflineAccess(scanner: DirectoryScanner, copies: ConfigCopies, context: Context): PackageAccess {
  const hasDownloads = tryLstat(getDownloadsRoot(context)) !== undefined
  const downloadedStores = (hasDownloads ? getPackageStorePaths() : [])
    .map((path) => ({ path, source: join(getDownloadDirectory(context), toDirectoryName(path)) }))
    .filter(({ source }) => attempt(() => readdirSync(source).length > 0))
  const configCopies = [...listConfigFiles(false)].flatMap(([sandboxPath, hostPath]) =>
    stamp(hostPath) && scanner.canExpose(hostPath) ? copies.provide(hostPath, sandboxPath) : [],
  )
  const variables = selectVariables(
    (name) => PACKAGE_VARIABLE_PATTERN.test(name) && !CREDENTIAL_NAME_PATTERN.test(name),
  )
  return {
    visiblePaths: [],
    replacedPaths: [...configCopies, ...downloadedStores],
    cacheDirectories: CACHE_PATHS.map((path) => ({ path: join(sandboxHome, path) })),
    env: {
      ...Object.fromEntries(variables.map(([name, value]) => [name, context.mask(stripCredentials(value))])),
      ...OFFLINE_VARIABLES,
    },
  }
}

function planNetworkAccess(projectConfigs: string[], scanner: DirectoryScanner, context: Context): PackageAccess {
  const configFiles = [...listConfigFiles(true)].filter(
    ([, hostPath]) => attempt(() => statSync(hostPath).isFile()) && scanner.canExpose(hostPath),
  )
  const readSettingsOf = (paths: string[]): [string, string][] =>
    paths.flatMap((path) => parseSettings(tryReadConfig(path) ?? ''))
  // Only the user's own files can expose paths and variables, because a command can edit those of the project.
  const userSettings = readSettingsOf(configFiles.map(([, hostPath]) => hostPath))
  const referencedNames = userSettings.flatMap(([, value]) => value.match(/(?<=\$\{)\w+/g) ?? [])
  const variables = selectVariables(
    (name) =>
      PACKAGE_VARIABLE_PATTERN.test(name) || NETWORK_VARIABLE_PATTERN.test(name) || referencedNames.includes(name),
  )
  registerCredentials([...userSettings, ...readSettingsOf(projectConfigs), ...variables], context)

  const downloadDirectory = getDownloadDirectory(context)
  const cacheDirectories = [...CACHE_PATHS.map((path) => join(sandboxHome, path)), ...getPackageStorePaths()].map(
    (path) => ({ path, source: join(downloadDirectory, toDirectoryName(path)) }),
  )
  for (const { source } of cacheDirectories) mkdirSync(source, { recursive: true, mode: 0o700 })
  utimesSync(downloadDirectory, new Date(), new Date())
  removeUnusedDownloads(context)
  // /etc/resolv.conf is often a symlink into /run.
  const resolverPath = resolve('/etc', attempt(() => readlinkSync('/etc/resolv.conf')) ?? 'resolv.conf')
  const referencedPaths = [resolverPath, ...findReferencedPaths([...userSettings, ...variables])]
  return {
    visiblePaths: referencedPaths
      .filter((path) => scanner.canExpose(path))
      .flatMap((path) => [path, resolveRealPath(path)]),
    replacedPaths: configFiles.map(([path, hostPath]) => ({ path, source: resolveRealPath(hostPath) })),
    cacheDirectories,
    // The cache is on another mount than the project, so hard links would fail.
    env: { ...Object.fromEntries(variables), UV_LINK_MODE: 'copy' },
  }
}

/** `projectConfigs` are the project's secret config files that are visible with network access. */
export function planPackageAccess(
  hasNetwork: boolean,
  projectConfigs: string[],
  scanner: DirectoryScanner,
  copies: ConfigCopies,
  context: Context,
): PackageAccess {
  return hasNetwork ? planNetworkAccess(projectConfigs, scanner, context) : planOfflineAccess(scanner, copies, context)
}
