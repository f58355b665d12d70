// The user's home directory, and `~` expansion.
import { userInfo } from 'node:os'
import { isAbsolute, resolve } from 'node:path'

/** The fallback home directory. No path below it can be read or written. */
export const NULL_DEVICE = '/dev/null'

/** Treats an empty or relative value as unset, since it would load the configuration from the working directory. */
export function getDirectoryFromEnv(variableName: string): string | undefined {
  const value = process.env[variableName]
  return value && isAbsolute(value) ? resolve(value) : undefined
}

function getAccountHomeDirectory(): string {
  try {
    const { homedir } = userInfo()
    return isAbsolute(homedir) ? homedir : NULL_DEVICE
  } catch {
    return NULL_DEVICE
  }
}

export const home = getDirectoryFromEnv('HOME') ?? getAccountHomeDirectory()

export const expandHome = (path: string): string => path.replace(/^~(?=\/|$)/, () => home)
