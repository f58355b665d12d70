// The paths of chat's configuration, state and cache directories.
import { basename, dirname, join, resolve } from 'node:path'
import { createUsageError } from '../errors.ts'
import { expandHome, getDirectoryFromEnv, home, NULL_DEVICE } from './home.ts'
import { isInside } from './paths.ts'
import { stamp } from './read.ts'

const getXdgDirectory = (variableName: string, defaultDirectory: string): string =>
  join(getDirectoryFromEnv(variableName) ?? join(home, defaultDirectory), 'chat')

const configDirectory = getXdgDirectory('XDG_CONFIG_HOME', '.config')
const stateDirectory = getXdgDirectory('XDG_STATE_HOME', '.local/state')
const cacheDirectory = getXdgDirectory('XDG_CACHE_HOME', '.cache')

export const paths = {
  /** The directory that contains chat's package.json. This code runs from dist/. */
  packageRoot: join(__dirname, '..'),
  home,
  config: configDirectory,
  state: stateDirectory,
  cache: cacheDirectory,
  /** One directory per conversation, for cached data derived from it. */
  conversationCache: join(cacheDirectory, 'conversations'),
  sessions: join(stateDirectory, 'sessions'),
  blobs: join(stateDirectory, 'blobs'),
  /** One directory per conversation, for the state of its open --batch batches. */
  batches: join(stateDirectory, 'batches'),
  /** The file contents that /undo restores. */
  copies: join(stateDirectory, 'copies'),
  /** One directory per conversation, for files that /undo overwrote and undo data of a running command. */
  undo: join(stateDirectory, 'undo'),
  /** JSON files that tools write. The API keys and tokens in them are masked in every run. */
  secrets: join(stateDirectory, 'secrets'),
  packages: join(stateDirectory, 'packages'),
}

/** The path of Node or the single executable. Captured here because the latter later overwrites `process.execPath`. */
export const runtimeExecutable = process.execPath

/** Returns the paths of chat's installation and runtime. */
export function ownProgram(): string[] {
  const parentDirectory = dirname(paths.packageRoot)
  // When chat is installed as a project dependency, jiti, which loads tool files, is a sibling package.
  const loaderPaths = basename(parentDirectory) === 'node_modules' ? [join(parentDirectory, 'jiti')] : []
  return [paths.packageRoot, ...loaderPaths, runtimeExecutable]
}

/** Changes with each build. Files embedded in the single executable have no timestamps, so its own are included. */
export const getBuildFingerprint = (): string => stamp(__dirname) + stamp(runtimeExecutable)

export function assertHomeDirectory(): void {
  if (isInside(NULL_DEVICE, stateDirectory))
    throw createUsageError('Home directory not found. Set HOME to a writable directory.')
}

/** Expands `~` in `path`, and resolves the result against `baseDirectory`. */
export const userPath = (path: string, baseDirectory = '.'): string => resolve(baseDirectory, expandHome(path))
